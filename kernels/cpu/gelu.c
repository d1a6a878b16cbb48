// gelu(x) = x (1 + tanh(u)) / 2 = x sigmoid(2 u), where 2 u = LINEAR x + CUBIC x^3.
#include "kernels/cpu/variant.h"

#define LINEAR 1.5957691216F  // 2 sqrt(2 / pi)
#define CUBIC (0.044715F * LINEAR)

VECTOR_INLINE floats gate(floats x) {
  floats slope = vector_fma(x * x, vector_fill(-LOG2_E * CUBIC), vector_fill(-LOG2_E * LINEAR));
  return 1 / (1 + vector_exp2(slope * x));
}

VECTOR_INLINE void forward(dtype type, gelu_args args, span part) {
  VECTOR_LOOP(i, count, span_length(part), {
    floats x = vector_load(args.input, type, part.start + i, count);
    vector_store(args.output, type, part.start + i, count, x * gate(x));
  });
}

VECTOR_INLINE void backward(dtype type, gelu_args args, span part) {
  VECTOR_LOOP(i, count, span_length(part), {
    floats x = vector_load(args.input, type, part.start + i, count);
    floats open = gate(x);
    floats inner_slope = vector_fma(x * x, vector_fill(3 * CUBIC), vector_fill(LINEAR));
    floats slope = vector_fma(open * (1 - open), x * inner_slope, open);
    floats d_output = vector_load(args.d_output, type, part.start + i, count);
    vector_store(args.d_input, type, part.start + i, count, d_output * slope);
  });
}

void OPERATION(gelu_forward)(cpu_thread *thread, const gelu_args *args) {
  SPECIALIZE(forward, thread->precision, *args, thread_columns(thread, args->count));
}

void OPERATION(gelu_backward)(cpu_thread *thread, const gelu_args *args) {
  SPECIALIZE(backward, thread->precision, *args, thread_columns(thread, args->count));
}
