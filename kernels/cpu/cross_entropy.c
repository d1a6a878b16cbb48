#include "kernels/cpu/variant.h"

VECTOR_INLINE floats load_logits(dtype type, const cross_entropy_args *args, int64_t at,
                                 int count) {
  return vector_first(vector_load(args->logits, type, at, count), count, -INFINITY);
}

VECTOR_INLINE void score_row(dtype type, const cross_entropy_args *args, int64_t row) {
  int64_t at = row * cross_entropy_stride(args), target = at + args->targets[row];
  floats peaks = vector_fill(-INFINITY), sums = {0};
  VECTOR_LOOP(i, count, args->vocabulary,
              peaks = vector_max(peaks, load_logits(type, args, at + i, count)));
  float peak = vector_largest(peaks);
  VECTOR_LOOP(i, count, args->vocabulary,
              sums += vector_exp2((load_logits(type, args, at + i, count) - peak) * LOG2_E));
  float sum = vector_sum(sums);
  float loss = logf(sum) - (load_logits(type, args, target, 1)[0] - peak);
  args->losses[row] = loss;
  if (!args->d_logits) return;

  float scale = args->scale / sum;
  VECTOR_LOOP(i, count, args->vocabulary, {
    floats weight = vector_exp2((load_logits(type, args, at + i, count) - peak) * LOG2_E);
    vector_store(args->d_logits, type, at + i, count, weight * scale);
  });
  vector_store(args->d_logits, type, target, 1, vector_fill(args->scale * expm1f(-loss)));
}

void OPERATION(cross_entropy)(cpu_thread *thread, const cross_entropy_args *args) {
  size_t row_bytes = (size_t)args->vocabulary * dtype_size(thread->precision);
  size_t stride_bytes = (size_t)cross_entropy_stride(args) * dtype_size(thread->precision);
  span rows = thread_rows(thread, args->rows);
  for (int64_t row = rows.start; row < rows.end; row++) {
    if (args->targets[row] >= args->vocabulary) {
      status_set(&thread->error, STATUS_INVALID, "target %d is outside a vocabulary of %ld",
                 args->targets[row], args->vocabulary);
      return;
    }
    if (args->targets[row] >= 0) {
      SPECIALIZE(score_row, thread->precision, args, row);
    } else {
      args->losses[row] = 0;
      if (args->d_logits) memset((char *)args->d_logits + (size_t)row * stride_bytes, 0, row_bytes);
    }
  }
}
