// Products of small matrices by one warp: bf16 on the tensor cores, fp32 on the ordinary ones.
// Layouts are those of mma.m16n8k16 and ldmatrix in NVIDIA's PTX manual.
#ifndef KERNELS_CUDA_FRAGMENT_CUH
#define KERNELS_CUDA_FRAGMENT_CUH

#include "kernels/cuda/kernel.cuh"

// A panel is some rows of WIDTH columns in shared memory. The gap after each row spreads a column
// over all the banks.
template <typename T, int WIDTH>
constexpr int PITCH = WIDTH + 16 / sizeof(T);

constexpr int QUAD = 4;  // the neighbouring threads that share a fragment's rows

// Where a thread's element at[r][c] lies in its fragment.
__device__ inline int fragment_row(int r) { return r * 8 + threadIdx.x % WARP / QUAD; }
__device__ inline int fragment_column(int c) { return c / 2 * 8 + threadIdx.x % QUAD * 2 + c % 2; }

// A matrix in the registers of a warp.
template <int ROWS, int COLUMNS>
struct fragment {
  static constexpr int OWN_ROWS = ROWS / 8, OWN_COLUMNS = COLUMNS / QUAD;
  float at[OWN_ROWS][OWN_COLUMNS];

  template <typename Visit>
  __device__ void for_each(Visit visit) {
    UNROLLED for (int r = 0; r < OWN_ROWS; r++) {
      UNROLLED for (int c = 0; c < OWN_COLUMNS; c++) visit(at[r][c], r, c);
    }
  }
};

// The 16 x 16 square of `sums` at (row, column) += a x b.
template <int ROWS, int COLUMNS>
__device__ void add_square(fragment<ROWS, COLUMNS> &sums, int row, int column, uint4 a, uint4 b) {
  UNROLLED for (int half = 0; half < 2; half++) {
    float *upper = &sums.at[row / 8][column / QUAD + 2 * half];
    float *lower = &sums.at[row / 8 + 1][column / QUAD + 2 * half];
    multiply_add(upper, lower, a, half ? uint2{b.z, b.w} : uint2{b.x, b.y});
  }
}

// sums += left x right', for panels of ROWS and of COLUMNS rows.
template <int WIDTH, int ROWS, int COLUMNS>
__device__ void add_row_products(fragment<ROWS, COLUMNS> &sums, const bf16 *left,
                                 const bf16 *right) {
  int lane = threadIdx.x % WARP;
  left += lane % 16 * PITCH<bf16, WIDTH> + lane / 16 * 8;
  right += (lane % 8 + lane / 16 * 8) * PITCH<bf16, WIDTH> + lane / 8 % 2 * 8;
  UNROLLED for (int k = 0; k < WIDTH; k += 16) {
    uint4 a[ROWS / 16];
    UNROLLED for (int m = 0; m < ROWS; m += 16) a[m / 16] =
        load_matrices(left + m * PITCH<bf16, WIDTH> + k);
    UNROLLED for (int n = 0; n < COLUMNS; n += 16) {
      uint4 b = load_matrices(right + n * PITCH<bf16, WIDTH> + k);
      UNROLLED for (int m = 0; m < ROWS; m += 16) add_square(sums, m, n, a[m / 16], b);
    }
  }
}

template <int WIDTH, int ROWS, int COLUMNS>
__device__ void add_row_products(fragment<ROWS, COLUMNS> &sums, const float *left,
                                 const float *right) {
#pragma unroll 2
  for (int k = 0; k < WIDTH; k += 4) {
    sums.for_each([&](float &sum, int r, int c) {
      float4 a = *(const float4 *)(left + fragment_row(r) * PITCH<float, WIDTH> + k);
      float4 b = *(const float4 *)(right + fragment_column(c) * PITCH<float, WIDTH> + k);
      sum = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
    });
  }
}

// sums += left x right, for a panel of DEPTH rows.
template <int WIDTH, int ROWS, int DEPTH>
__device__ void add_product(fragment<ROWS, WIDTH> &sums, const fragment<ROWS, DEPTH> &left,
                            const bf16 *right) {
  int lane = threadIdx.x % WARP;
  right += lane % 16 * PITCH<bf16, WIDTH> + lane / 16 * 8;
  UNROLLED for (int k = 0; k < DEPTH; k += 16) {
    uint4 a[ROWS / 16];
    UNROLLED for (int m = 0; m < ROWS; m += 16) {
      const float *upper = &left.at[m / 8][k / QUAD], *lower = &left.at[m / 8 + 1][k / QUAD];
      a[m / 16] = {round_pair(upper), round_pair(lower), round_pair(upper + 2),
                   round_pair(lower + 2)};
    }
    UNROLLED for (int n = 0; n < WIDTH; n += 16) {
      uint4 b = load_matrices_transposed(right + k * PITCH<bf16, WIDTH> + n);
      UNROLLED for (int m = 0; m < ROWS; m += 16) add_square(sums, m, n, a[m / 16], b);
    }
  }
}

// Each thread of a quad in turn hands its part of `left` to the others.
template <int WIDTH, int ROWS, int DEPTH>
__device__ void add_product(fragment<ROWS, WIDTH> &sums, const fragment<ROWS, DEPTH> &left,
                            const float *right) {
#pragma unroll 1
  for (int giver = 0; giver < QUAD; giver++) {
    UNROLLED for (int k = 0; k < DEPTH / QUAD; k++) {
      const float *row = right + (k / 2 * 8 + giver * 2 + k % 2) * PITCH<float, WIDTH>;
      float factors[ROWS / 8];
      UNROLLED for (int r = 0; r < ROWS / 8; r++) {
        factors[r] = __shfl_sync(ALL_LANES, left.at[r][k], giver, QUAD);
      }
      sums.for_each([&](float &sum, int r, int c) {
        float2 pair = *(const float2 *)(row + fragment_column(c - c % 2));
        sum = fmaf(factors[r], c % 2 ? pair.y : pair.x, sum);
      });
    }
  }
}

#endif
