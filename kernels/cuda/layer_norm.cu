// A warp takes a row. Its passes after the first find the row in the cache.
#include "kernels/cuda/column_sums.cuh"

namespace {

// Calls visit(first) for each pack of a row that falls to this thread.
template <typename Visit>
__device__ void for_own_packs(int64_t width, Visit visit) {
  for (int64_t first = threadIdx.x % WARP * PACK; first < width; first += WARP * PACK) visit(first);
}

template <typename T>
__global__ void forward(layer_norm_args args) {
  int64_t row = thread_in_grid() / WARP, width = args.width;
  if (row >= args.rows) return;
  const T *input = (const T *)args.input + row * width;

  float sum = 0, squares = 0;
  for_own_packs(args.mean ? width : 0, [&](int64_t first) {
    UNROLLED for (float x : load(input, first, width).at) sum += x;
  });
  float mean = lanes_sum(sum) / width;
  for_own_packs(width, [&](int64_t first) {
    UNROLLED for (float x : load(input, first, width, mean).at) squares += (x - mean) * (x - mean);
  });
  float inverse_deviation = rsqrtf(lanes_sum(squares) / width + args.epsilon);

  for_own_packs(width, [&](int64_t first) {
    pack values = load(input, first, width);
    pack gain = load((const T *)args.gain, first, width);
    pack bias = {};
    if (args.bias) bias = load((const T *)args.bias, first, width);
    UNROLLED for (int i = 0; i < PACK; i++) {
      values.at[i] = (values.at[i] - mean) * inverse_deviation * gain.at[i] + bias.at[i];
    }
    store((T *)args.output + row * width, first, width, values);
  });
  if (threadIdx.x % WARP == 0) {
    if (args.mean) args.mean[row] = mean;
    args.inverse_deviation[row] = inverse_deviation;
  }
}

template <typename T>
__device__ pack load_normalized(const layer_norm_args &args, int64_t row, int64_t first) {
  pack values = load((const T *)args.input + row * args.width, first, args.width);
  float mean = args.mean ? args.mean[row] : 0, inverse_deviation = args.inverse_deviation[row];
  UNROLLED for (float &x : values.at) x = (x - mean) * inverse_deviation;
  return values;
}

template <typename T>
__device__ pack d_output_times(const layer_norm_args &args, int64_t row, int64_t first,
                               const pack &factors) {
  pack values = load((const T *)args.d_output + row * args.width, first, args.width);
  UNROLLED for (int i = 0; i < PACK; i++) values.at[i] *= factors.at[i];
  return values;
}

// With n the normalized input and g = d_output * gain: (g - mean(g) - n * mean(g * n)) / deviation.
// RMSNorm has no mean(g).
template <typename T>
__global__ void input_gradient(layer_norm_args args) {
  int64_t row = thread_in_grid() / WARP, width = args.width;
  if (row >= args.rows) return;
  const T *gain = (const T *)args.gain;

  float sum = 0, product = 0;
  for_own_packs(width, [&](int64_t first) {
    pack normalized = load_normalized<T>(args, row, first);
    pack gradient = d_output_times<T>(args, row, first, load(gain, first, width));
    UNROLLED for (int i = 0; i < PACK; i++) {
      sum += gradient.at[i];
      product += gradient.at[i] * normalized.at[i];
    }
  });
  float mean = args.mean ? lanes_sum(sum) / width : 0, mean_product = lanes_sum(product) / width;
  float inverse_deviation = args.inverse_deviation[row];

  for_own_packs(width, [&](int64_t first) {
    pack normalized = load_normalized<T>(args, row, first);
    pack gradient = d_output_times<T>(args, row, first, load(gain, first, width));
    pack result = {};
    if (args.d_residual) result = load((const T *)args.d_residual + row * width, first, width);
    UNROLLED for (int i = 0; i < PACK; i++) {
      result.at[i] += (gradient.at[i] - mean - normalized.at[i] * mean_product) * inverse_deviation;
    }
    store((T *)args.d_input + row * width, first, width, result);
  });
}

template <typename T>
struct gain_terms {
  layer_norm_args args;
  __device__ pack operator()(int64_t row, int64_t first, int64_t) const {
    return d_output_times<T>(args, row, first, load_normalized<T>(args, row, first));
  }
};

template <typename T>
void backward(gpu *self, const layer_norm_args &args) {
  matrix_terms<T> bias_terms = {(const T *)args.d_output, args.width};
  add_column_sums(self, gain_terms<T>{args}, args.rows, args.width, args.d_gain);
  add_column_sums(self, bias_terms, args.rows, args.width, args.d_bias);
  if (args.d_input) launch(self, input_gradient<T>, one_thread_each(args.rows * WARP), args);
}

}  // namespace

void cuda_layer_norm_forward(device *base, const layer_norm_args *args) {
  gpu *self = gpu_enter(base);
  launch(self, FOR_PRECISION(self, forward), one_thread_each(args->rows * WARP), *args);
}

void cuda_layer_norm_backward(device *base, const layer_norm_args *args) {
  gpu *self = gpu_enter(base);
  FOR_PRECISION(self, backward)(self, *args);
}
