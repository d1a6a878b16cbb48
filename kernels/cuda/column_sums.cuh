// Sums down the columns of a matrix, in an order that depends on its shape alone.
#ifndef KERNELS_CUDA_COLUMN_SUMS_CUH
#define KERNELS_CUDA_COLUMN_SUMS_CUH

#include "kernels/cuda/kernel.cuh"

namespace {

// A block sums a band of rows over a strip of columns, each of its warps taking every WARPS-th row.
namespace column_sums {

constexpr int WARPS = BLOCK / WARP, STRIP = WARP * PACK;
constexpr int64_t BAND_ROWS = 64, MAX_BANDS = 128;
static_assert(STRIP == BLOCK, "a thread finishes one column");

// Adds the sums to `totals`, or with several bands writes them to `partial` [bands, columns].
template <typename Terms>
__global__ void sum_bands(Terms terms, int64_t rows, int64_t columns, float *partial,
                          float *totals) {
  __shared__ pack of_warp[WARPS][WARP];
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  int64_t strip = int64_t{blockIdx.x} * STRIP;
  pack sums = {};
#pragma unroll 4
  for (int64_t row = blockIdx.y * WARPS + warp; row < rows; row += gridDim.y * WARPS) {
    pack values = terms(row, strip + lane * PACK, columns);
    UNROLLED for (int i = 0; i < PACK; i++) sums.at[i] += values.at[i];
  }
  of_warp[warp][lane] = sums;
  __syncthreads();

  int64_t column = strip + threadIdx.x;
  if (column >= columns) return;
  float sum = 0;
  for (int i = 0; i < WARPS; i++) sum += of_warp[i][threadIdx.x / PACK].at[threadIdx.x % PACK];
  if (partial) {
    partial[blockIdx.y * columns + column] = sum;
  } else {
    totals[column] += sum;
  }
}

}  // namespace column_sums

// The terms of a plain sum: a matrix's elements.
template <typename T>
struct matrix_terms {
  const T *matrix;
  int64_t stride;
  __device__ pack operator()(int64_t row, int64_t first, int64_t columns) const {
    return load(matrix + row * stride, first, columns);
  }
};

// totals[c] += the sum over the rows of column c of `terms`, which works like matrix_terms.
// `totals` may be NULL.
template <typename Terms>
void add_column_sums(gpu *self, Terms terms, int64_t rows, int64_t columns, float *totals) {
  using namespace column_sums;
  if (!totals) return;
  int64_t strips = divide_up(columns, STRIP), bands = min(divide_up(rows, BAND_ROWS), MAX_BANDS);
  if (bands <= 1) {
    launch(self, sum_bands<Terms>, {strips}, terms, rows, columns, nullptr, totals);
    return;
  }
  auto *partial = (float *)gpu_scratch(self, SCRATCH_STATISTICS, bands * columns * sizeof(float));
  launch(self, sum_bands<Terms>, {strips, BLOCK, bands}, terms, rows, columns, partial, nullptr);
  launch(self, sum_bands<matrix_terms<float>>, {strips}, matrix_terms<float>{partial, columns},
         bands, columns, nullptr, totals);
}

}  // namespace

#endif
