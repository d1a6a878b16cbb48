#include "kernels/cpu/variant.h"

VECTOR_INLINE void turn(dtype type, rotary_args args, span rows, void *qkv, float direction) {
  int64_t half = args.head_width / 2, stride = (args.heads + 2 * args.key_heads) * args.head_width;
  for (int64_t row = rows.start; row < rows.end; row++) {
    const float *angles =
        args.table + row_position(args.positions, args.length, row) * args.head_width;
    for (int64_t head = 0; head < args.heads + args.key_heads; head++) {
      int64_t at = row * stride + head * args.head_width;
      VECTOR_LOOP(i, count, half, {
        floats cosine = vector_load(angles, DTYPE_FP32, i, count);
        floats sine = vector_load(angles, DTYPE_FP32, half + i, count) * direction;
        floats x = vector_load(qkv, type, at + i, count);
        floats y = vector_load(qkv, type, at + half + i, count);
        vector_store(qkv, type, at + i, count, x * cosine - y * sine);
        vector_store(qkv, type, at + half + i, count, y * cosine + x * sine);
      });
    }
  }
}

void OPERATION(rotary_forward)(cpu_thread *thread, const rotary_args *args) {
  span rows = thread_rows(thread, args->sequences * args->length);
  SPECIALIZE(turn, thread->precision, *args, rows, args->qkv, 1);
}

void OPERATION(rotary_backward)(cpu_thread *thread, const rotary_args *args) {
  span rows = thread_rows(thread, args->sequences * args->length);
  SPECIALIZE(turn, thread->precision, *args, rows, args->d_qkv, -1);
}
