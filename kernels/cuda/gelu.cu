// GELU's tanh form, written as x * sigmoid(2u) with u = sqrt(2 / pi) * (x + 0.044715 x^3).
#include "kernels/cuda/kernel.cuh"

namespace {

constexpr float LINEAR = 1.5957691216057308F, CUBIC = LINEAR * 0.044715F;  // of 2u

__device__ float gate(float x) { return sigmoid(x * (LINEAR + CUBIC * x * x)); }

template <typename T>
__global__ void forward(gelu_args args) {
  int64_t first = thread_in_grid() * PACK;
  pack values = load((const T *)args.input, first, args.count);
  UNROLLED for (float &x : values.at) x *= gate(x);
  store((T *)args.output, first, args.count, values);
}

template <typename T>
__global__ void backward(gelu_args args) {
  int64_t first = thread_in_grid() * PACK;
  pack input = load((const T *)args.input, first, args.count);
  pack gradient = load((const T *)args.d_output, first, args.count);
  UNROLLED for (int i = 0; i < PACK; i++) {
    float x = input.at[i], open = gate(x);
    gradient.at[i] *= open + x * open * (1 - open) * (LINEAR + 3 * CUBIC * x * x);
  }
  store((T *)args.d_input, first, args.count, gradient);
}

}  // namespace

void cuda_gelu_forward(device *base, const gelu_args *args) {
  gpu *self = gpu_enter(base);
  launch(self, FOR_PRECISION(self, forward), one_thread_each(divide_up(args->count, PACK)), *args);
}

void cuda_gelu_backward(device *base, const gelu_args *args) {
  gpu *self = gpu_enter(base);
  launch(self, FOR_PRECISION(self, backward), one_thread_each(divide_up(args->count, PACK)), *args);
}
