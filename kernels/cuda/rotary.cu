// A thread takes a pack of each half of one head.
#include "kernels/cuda/kernel.cuh"

namespace {

template <typename T>
__global__ void turn(rotary_args args, void *qkv, float direction) {
  int64_t half = args.head_width / 2, turned = args.heads + args.key_heads;
  auto [index, first] = own_pack(half);
  int64_t row = index / turned;
  if (row >= args.sequences * args.length) return;
  const float *angles =
      args.table + row_position(args.positions, args.length, row) * args.head_width;
  T *head = (T *)qkv + (index + row * args.key_heads) * args.head_width;  // past the values so far
  pack cosines = load(angles, first, half), sines = load(angles + half, first, half);
  pack x = load(head, first, half), y = load(head + half, first, half);
  UNROLLED for (int i = 0; i < PACK; i++) {
    float sine = sines.at[i] * direction, old_x = x.at[i];
    x.at[i] = old_x * cosines.at[i] - y.at[i] * sine;
    y.at[i] = y.at[i] * cosines.at[i] + old_x * sine;
  }
  store(head, first, half, x);
  store(head + half, first, half, y);
}

void turn_all(gpu *self, const rotary_args &args, void *qkv, float direction) {
  int64_t heads = args.sequences * args.length * (args.heads + args.key_heads);
  launch(self, FOR_PRECISION(self, turn), one_thread_a_pack(heads, args.head_width / 2), args, qkv,
         direction);
}

}  // namespace

void cuda_rotary_forward(device *base, const rotary_args *args) {
  turn_all(gpu_enter(base), *args, args->qkv, 1);
}

void cuda_rotary_backward(device *base, const rotary_args *args) {
  turn_all(gpu_enter(base), *args, args->d_qkv, -1);
}
