// A block takes a row: one pass for the softmax's denominator, and one for the gradient.
#include <float.h>

#include "kernels/cuda/kernel.cuh"

namespace {

// Wide blocks keep few rows under way at once, so that the second pass finds its row in the cache.
constexpr int MAX_THREADS = 1024;

__device__ float exponential(float x) { return power_of_two(x * LOG2_E); }

// A sum of exponentials, as sum * exp(peak).
struct exponential_sum {
  float peak = -FLT_MAX, sum = 0;

  __device__ void raise_peak(float higher) {
    sum *= exponential(peak - higher);
    peak = higher;
  }

  __device__ void add(const pack &values) {
    float highest = peak;
    UNROLLED for (float x : values.at) highest = fmaxf(highest, x);
    raise_peak(highest);
    UNROLLED for (float x : values.at) sum += exponential(x - peak);
  }

  __device__ void join_warp() {
    raise_peak(lanes_max(peak));
    sum = lanes_sum(sum);
  }

  __device__ void join_block() {
    __shared__ float peaks[WARP], sums[WARP];
    unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    join_warp();
    if (lane == 0) peaks[warp] = peak, sums[warp] = sum;
    __syncthreads();
    *this = lane < blockDim.x / WARP ? exponential_sum{peaks[lane], sums[lane]} : exponential_sum{};
    join_warp();
  }
};

template <typename T>
__global__ __launch_bounds__(MAX_THREADS, 2) void cross_entropy(cross_entropy_args args,
                                                                int *bad_token) {
  int64_t row = blockIdx.x, count = args.vocabulary, target = args.targets[row];
  const T *logits = (const T *)args.logits + row * args.stride;
  T *d_logits = (T *)args.d_logits + row * args.stride;
  // Packs are counted from the array's start, which keeps them aligned in rows of any length.
  int64_t start = int64_t{threadIdx.x} * PACK - row * args.stride % PACK;
  int64_t stride = blockDim.x * PACK;

  if (target < 0 || target >= count) {
    if (target >= count) *bad_token = 1;
    if (threadIdx.x == 0) args.losses[row] = 0;
    if (!args.d_logits) return;
    for (int64_t first = start; first < count; first += stride) store(d_logits, first, count, {});
    return;
  }

  float target_logit = logits[target];  // before the gradient can overwrite it
  exponential_sum total;
  for (int64_t first = start; first < count; first += stride) {
    total.add(load(logits, first, count, -INFINITY));
  }
  total.join_block();
  if (threadIdx.x == 0) args.losses[row] = logf(total.sum) + (total.peak - target_logit);
  if (!args.d_logits) return;

  float factor = args.scale / total.sum;
  for (int64_t first = start; first < count; first += stride) {
    pack values = load(logits, first, count);
    int target_place = (int)(target - first);
    UNROLLED for (int i = 0; i < PACK; i++) {
      values.at[i] = exponential(values.at[i] - total.peak) * factor;
      if (i == target_place) values.at[i] -= args.scale;
    }
    store(d_logits, first, count, values);
  }
}

}  // namespace

void cuda_cross_entropy(device *base, const cross_entropy_args *args) {
  gpu *self = gpu_enter(base);
  int threads = (int)min(divide_up(args->vocabulary, WARP * PACK) * WARP, int64_t{MAX_THREADS});
  cross_entropy_args all = *args;
  all.stride = cross_entropy_stride(args);
  launch(self, FOR_PRECISION(self, cross_entropy), {args->rows, threads}, all, self->bad_token);
}
