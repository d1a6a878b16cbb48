// cp.async, ldmatrix and mma, with the layouts that NVIDIA's PTX manual gives. Of an 8 x 8 matrix,
// lane i holds row i / 4, columns 2 (i % 4) and the next, with the first in the low half.
#include <cuda_bf16.h>

#include <vector>

#include "tests/kernels/cuda/emulator/language.cuh"

using namespace emulator;

namespace {

constexpr int CHUNK = 16;

struct copy {
  void *to;
  const void *from;
  int size;
};
std::vector<copy> copies_of_thread[1024];

void require_shared_chunk(const void *start) {
  emulator_require(is_shared(start, CHUNK) && (uintptr_t)start % CHUNK == 0,
                   "an address in shared memory is misaligned or out of bounds");
}

struct load {
  const uint16_t *row;
  unsigned matrices[4];
};

template <bool TRANSPOSED>
void load_all(load *const lanes[LANES]) {
  for (int lane = 0; lane < LANES; lane++) {
    int row = lane / 4, column = lane % 4 * 2;
    for (int matrix = 0; matrix < 4; matrix++) {
      load *const *rows = lanes + 8 * matrix;
      unsigned low = TRANSPOSED ? rows[column]->row[row] : rows[row]->row[column];
      unsigned high = TRANSPOSED ? rows[column + 1]->row[row] : rows[row]->row[column + 1];
      lanes[lane]->matrices[matrix] = low | high << 16;
    }
  }
}

template <bool TRANSPOSED>
uint4 load_own(const void *row) {
  require_shared_chunk(row);
  load own = {(const uint16_t *)row};
  across_warp<load_all<TRANSPOSED>>(own);
  return {own.matrices[0], own.matrices[1], own.matrices[2], own.matrices[3]};
}

struct product {
  float *upper, *lower;
  uint4 a;
  uint2 b;
};

void unpack(unsigned pair, float *first, float *second) {
  unsigned low = pair << 16, high = pair & 0xffff0000;
  memcpy(first, &low, sizeof low);
  memcpy(second, &high, sizeof high);
}

void multiply_all(product *const lanes[LANES]) {
  float a[16][16], b[16][8], sums[16][8] = {};
  for (int lane = 0; lane < LANES; lane++) {
    const product &own = *lanes[lane];
    int group = lane / 4, k = lane % 4 * 2;
    unpack(own.a.x, &a[group][k], &a[group][k + 1]);
    unpack(own.a.y, &a[group + 8][k], &a[group + 8][k + 1]);
    unpack(own.a.z, &a[group][k + 8], &a[group][k + 9]);
    unpack(own.a.w, &a[group + 8][k + 8], &a[group + 8][k + 9]);
    unpack(own.b.x, &b[k][group], &b[k + 1][group]);
    unpack(own.b.y, &b[k + 8][group], &b[k + 9][group]);
  }
  for (int k = 0; k < 16; k++) {
    for (int row = 0; row < 16; row++) {
      for (int column = 0; column < 8; column++) sums[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < LANES; lane++) {
    for (int i = 0; i < 2; i++) {
      lanes[lane]->upper[i] += sums[lane / 4][lane % 4 * 2 + i];
      lanes[lane]->lower[i] += sums[lane / 4 + 8][lane % 4 * 2 + i];
    }
  }
}

}  // namespace

// The target is spoiled at once and filled only at the wait: a GPU may fill it at any time between.
void start_copy(void *to, const void *from, int size) {
  require_shared_chunk(to);
  emulator_require((uintptr_t)from % CHUNK == 0, "the source of cp.async is misaligned");
  memset(to, POISON, CHUNK);
  copies_of_thread[threadIdx.x].push_back({to, from, size});
}

void wait_for_copies() {
  for (const copy &started : copies_of_thread[threadIdx.x]) {
    memcpy(memset(started.to, 0, CHUNK), started.from, started.size);
  }
  copies_of_thread[threadIdx.x].clear();
}

uint4 load_matrices(const void *row) { return load_own<false>(row); }
uint4 load_matrices_transposed(const void *row) { return load_own<true>(row); }

unsigned round_pair(const float *pair) {
  __nv_bfloat16_raw low = __nv_bfloat16(pair[0]), high = __nv_bfloat16(pair[1]);
  return low.x | unsigned{high.x} << 16;
}

void multiply_add(float *upper, float *lower, uint4 a, uint2 b) {
  product own = {upper, lower, a, b};
  across_warp<multiply_all>(own);
}
