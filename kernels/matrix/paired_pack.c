#include "kernels/matrix/pack.h"
#include "kernels/matrix/paired.h"

// How each factor is made of the quarters: the two halves of the depth of a square's first panel,
// then those of its second.
typedef int8_t recipes[PRODUCTS][QUARTERS];
static const recipes LEFT = {{1, 0, 0, 1}, {0, 0, 1, 1},  {1, 0, 0, 0}, {0, 0, 0, 1},
                             {1, 1, 0, 0}, {-1, 0, 1, 0}, {0, 1, 0, -1}};
static const recipes RIGHT = {{1, 0, 0, 1}, {1, 0, 0, 0}, {0, 0, 1, -1}, {-1, 1, 0, 0},
                              {0, 0, 0, 1}, {1, 0, 1, 0}, {0, 1, 0, 1}};

// In a panel narrower than a vector, lanes `width` apart hold the same row. All of them get their
// largest, or their sum.
VECTOR_INLINE floats fold(floats x, int width, bool largest) {
  UNROLLED for (int distance = LANES / 2; distance >= width; distance /= 2) {
    float lanes[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) lanes[lane] = x[lane ^ distance];
    floats other = vector_load(lanes, DTYPE_FP32, 0, LANES);
    x = largest ? vector_max(x, other) : x + other;
  }
  return x;
}

// A panel's row has this many vectors, or a vector has several of its rows.
#define VECTORS_ACROSS(width) MAXIMUM((width) / LANES, 1)

// Of a panel of `size` vectors: it stores the scales, and gives their inverses.
VECTOR_INLINE void find_scales(int width, const floats *panel, int64_t size, float *scales,
                               floats *inverses) {
  enum { CHAINS = 2 * TILE_VECTORS };
  floats largest[CHAINS] = {0};
  for (int64_t i = 0; i < size; i += CHAINS) {
    UNROLLED for (int j = 0; j < CHAINS; j++) {
      largest[j] = vector_max(vector_abs(panel[i + j]), largest[j]);
    }
  }
  UNROLLED for (int64_t v = 0; v < VECTORS_ACROSS(width); v++) {
    floats all = vector_fill(0);
    UNROLLED for (int64_t j = v; j < CHAINS; j += VECTORS_ACROSS(width)) {
      all = vector_max(all, largest[j]);
    }
    // The exponent alone. It is 0 for a row of zeros, whose outputs are then exactly 0.
    words power = (words)vector_min(fold(all, width, true), vector_fill(0x1p126F)) & 0x7f800000U;
    vector_store(scales, DTYPE_FP32, v * LANES, LANES, (floats)power);
    inverses[v] = (floats)(0x7f000000U - power);
  }
}

// A square's two panels [depth, width] on their way into factors. All sizes count vectors.
typedef struct factoring {
  const floats *panels;
  int64_t quarter;
  floats inverses[2][TILE_VECTORS];
  floats *factors;  // behind the first one's header
  int64_t stride;
} factoring;

VECTOR_INLINE void combine(const recipes signs, const factoring *job, int64_t at, int v) {
  floats terms[QUARTERS];
  UNROLLED for (int q = 0; q < QUARTERS; q++) {
    terms[q] = job->panels[q * job->quarter + at] * job->inverses[q / 2][v];
  }
  UNROLLED for (int p = 0; p < PRODUCTS; p++) {
    job->factors[p * job->stride + at] = signed_sum(signs[p], terms, QUARTERS);
  }
}

VECTOR_INLINE void make_factors(const recipes signs, int width, const factoring *job) {
  const int across = VECTORS_ACROSS(width), pairs = PAIRS * width / LANES;
  floats excess[PRODUCTS][TILE_VECTORS] = {0};
  for (int64_t group = 0; group < job->quarter; group += PAIRED_GROUP * width / LANES) {
    for (int i = 0; i < PAIRED_GROUP * width / LANES; i += across) {
      UNROLLED for (int v = 0; v < across; v++) combine(signs, job, group + i + v, v);
    }
    UNROLLED for (int p = 0; p < PRODUCTS; p++) {
      const floats *first = job->factors + p * job->stride + group;
      UNROLLED for (int i = 0; i < pairs; i++) {
        excess[p][i % across] = vector_fma(-first[i], first[i + pairs], excess[p][i % across]);
      }
    }
  }
  UNROLLED for (int p = 0; p < PRODUCTS; p++) {
    floats *header = job->factors + p * job->stride - FACTOR_HEADER(width) / LANES;
    UNROLLED for (int v = 0; v < across; v++) header[v] = fold(excess[p][v], width, false);
  }
}

// From the panels of `count` rows or columns.
VECTOR_INLINE void make_squares(const recipes signs, int width, int64_t depth, int64_t count,
                                float *panels, const factor_places *to) {
  for (int64_t i = 0, square = 0; i < count; i += 2 * (int64_t)width, square++) {
    if (i + width >= count) {
      memset(panels + (i + width) * depth, 0, (size_t)(width * depth) * sizeof *panels);
    }
    factoring job = {.panels = (const floats *)(panels + i * depth),
                     .quarter = depth / 2 * width / LANES,
                     .factors = (floats *)(factor_at(to, square, 0) + FACTOR_HEADER(width)),
                     .stride = to->product_stride / LANES};
    UNROLLED for (int64_t half = 0; half < 2; half++) {
      find_scales(width, job.panels + 2 * half * job.quarter, 2 * job.quarter,
                  to->scales + i + half * width, job.inverses[half]);
    }
    make_factors(signs, width, &job);
  }
}

void paired_pack_left(const product *work, float *spare, const factor_places *to) {
  pack_left(work->left, work->rows, work->depth, PAIRED_ROWS, spare);
  make_squares(LEFT, PAIRED_ROWS, work->depth, work->rows, spare, to);
}

void paired_pack_right(const product *work, float *spare, const factor_places *to) {
  pack_right(work->right, work->depth, work->columns, spare);
  make_squares(RIGHT, TILE_COLUMNS, work->depth, work->columns, spare, to);
}
