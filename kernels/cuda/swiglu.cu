// A thread takes a pack of a row.
#include "kernels/cuda/kernel.cuh"

namespace {

template <typename T>
__global__ void forward(swiglu_args args) {
  int64_t width = args.width;
  auto [row, first] = own_pack(width);
  if (row >= args.rows) return;
  const T *input = (const T *)args.input + 2 * row * width;
  pack gate = load(input, first, width), values = load(input + width, first, width);
  UNROLLED for (int i = 0; i < PACK; i++) values.at[i] *= gate.at[i] * sigmoid(gate.at[i]);
  store((T *)args.output + row * width, first, width, values);
}

template <typename T>
__global__ void backward(swiglu_args args) {
  int64_t width = args.width;
  auto [row, first] = own_pack(width);
  if (row >= args.rows) return;
  const T *input = (const T *)args.input + 2 * row * width;
  pack gate = load(input, first, width), up = load(input + width, first, width);
  pack d_output = load((const T *)args.d_output + row * width, first, width), d_gate, d_up;
  UNROLLED for (int i = 0; i < PACK; i++) {
    float open = sigmoid(gate.at[i]), d = d_output.at[i] * open;
    d_gate.at[i] = d * up.at[i] * (1 + gate.at[i] * (1 - open));
    d_up.at[i] = d * gate.at[i];
  }
  T *d_input = (T *)args.d_input + 2 * row * width;
  store(d_input, first, width, d_gate);
  store(d_input + width, first, width, d_up);
}

}  // namespace

void cuda_swiglu_forward(device *base, const swiglu_args *args) {
  gpu *self = gpu_enter(base);
  launch(self, FOR_PRECISION(self, forward), one_thread_a_pack(args->rows, args->width), *args);
}

void cuda_swiglu_backward(device *base, const swiglu_args *args) {
  gpu *self = gpu_enter(base);
  launch(self, FOR_PRECISION(self, backward), one_thread_a_pack(args->rows, args->width), *args);
}
