#include "kernels/cpu/variant.h"

VECTOR_INLINE floats sigmoid(floats x) { return 1 / (1 + vector_exp2(x * -LOG2_E)); }

VECTOR_INLINE void forward(dtype type, swiglu_args args, span rows) {
  for (int64_t row = rows.start; row < rows.end; row++) {
    int64_t at = row * args.width;
    VECTOR_LOOP(i, count, args.width, {
      floats gate = vector_load(args.input, type, 2 * at + i, count);
      floats up = vector_load(args.input, type, 2 * at + args.width + i, count);
      vector_store(args.output, type, at + i, count, gate * sigmoid(gate) * up);
    });
  }
}

VECTOR_INLINE void backward(dtype type, swiglu_args args, span rows) {
  for (int64_t row = rows.start; row < rows.end; row++) {
    int64_t at = row * args.width;
    VECTOR_LOOP(i, count, args.width, {
      floats gate = vector_load(args.input, type, 2 * at + i, count);
      floats up = vector_load(args.input, type, 2 * at + args.width + i, count);
      floats open = sigmoid(gate), d = vector_load(args.d_output, type, at + i, count) * open;
      vector_store(args.d_input, type, 2 * at + i, count,
                   d * up * vector_fma(gate, 1 - open, vector_fill(1)));
      vector_store(args.d_input, type, 2 * at + args.width + i, count, d * gate);
    });
  }
}

void OPERATION(swiglu_forward)(cpu_thread *thread, const swiglu_args *args) {
  SPECIALIZE(forward, thread->precision, *args, thread_rows(thread, args->rows));
}

void OPERATION(swiglu_backward)(cpu_thread *thread, const swiglu_args *args) {
  SPECIALIZE(backward, thread->precision, *args, thread_rows(thread, args->rows));
}
