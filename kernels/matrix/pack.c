#include "kernels/matrix/pack.h"

#include "services/base/memory.h"

// A matrix [depth, width] on its way into panels [depth, panel_width].
typedef struct packing {
  matrix source;
  int64_t depth, width;
  float *panels;
} packing;

// Rows of the source that are copied side by side, so that each panel gets whole cache lines.
enum { BAND = 8 };

VECTOR_INLINE float load_one(dtype type, const matrix *source, int64_t row, int64_t column) {
  int64_t index = row * source->row_stride + column * source->column_stride;
  return vector_load(source->data, type, index, 1)[0];
}

VECTOR_INLINE __m128 load_four(dtype type, const void *array, int64_t index) {
  if (type == DTYPE_FP32) return _mm_loadu_ps((const float *)array + index);
  __m128i narrow = _mm_loadu_si64((const uint16_t *)array + index);
  return _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), narrow));
}

// The processor does not foresee a jump to the next row, and each row's part is short.
VECTOR_INLINE void prefetch(dtype type, const void *array, int64_t index) {
  __builtin_prefetch((const char *)array + index * (int64_t)dtype_size(type));
}

// Any layout: the rows from `start` on of the panel that begins at `column`.
VECTOR_INLINE void pack_elements(dtype type, const packing *job, int panel_width, int64_t column,
                                 int64_t start) {
  float *panel = job->panels + column * job->depth;
  for (int64_t row = start; row < job->depth; row++) {
    for (int i = 0; i < panel_width; i++) {
      panel[row * panel_width + i] =
          column + i < job->width ? load_one(type, &job->source, row, column + i) : 0;
    }
  }
}

// The whole panels of a row-major source.
VECTOR_INLINE void pack_by_rows(dtype type, const packing *job, int panel_width) {
  const void *source = job->source.data;
  int64_t stride = job->source.row_stride, depth = job->depth, width = job->width;
  for (int64_t band = 0; band < depth; band += BAND) {
    int64_t band_end = MINIMUM(depth, band + BAND);
    for (int64_t column = 0; column + panel_width <= width; column += panel_width) {
      float *panel = job->panels + column * depth;
      for (int64_t row = band; row < band_end; row++) {
        float *target = panel + row * panel_width;
        int64_t at = row * stride + column;
        prefetch(type, source, at + BAND * stride);
        if (panel_width <= TILE_ROWS) {
          _mm_storeu_ps(target, load_four(type, source, at));
          _mm_storeu_ps(target + panel_width - 4, load_four(type, source, at + panel_width - 4));
        } else {
          VECTOR_LOOP(
              i, count, panel_width,
              vector_store(target, DTYPE_FP32, i, count, vector_load(source, type, at + i, count)));
        }
      }
    }
  }
}

// The whole panels of a column-major source, in squares of four; the last square may overlap.
VECTOR_INLINE void pack_by_columns(dtype type, const packing *job, int panel_width) {
  const void *source = job->source.data;
  int64_t stride = job->source.column_stride, depth = job->depth, width = job->width;
  for (int64_t column = 0; column + panel_width <= width; column += panel_width) {
    float *panel = job->panels + column * depth;
    for (int square = 0; square < panel_width; square += 4) {
      int first = MINIMUM(square, panel_width - 4);
      for (int64_t row = 0; row + 4 <= depth; row += 4) {
        __m128 x[4];
        prefetch(type, source, (column + first + 4 + row / 4 % 4) * stride + row);
        for (int i = 0; i < 4; i++)
          x[i] = load_four(type, source, (column + first + i) * stride + row);
        _MM_TRANSPOSE4_PS(x[0], x[1], x[2], x[3]);
        for (int i = 0; i < 4; i++) _mm_storeu_ps(panel + (row + i) * panel_width + first, x[i]);
      }
    }
    pack_elements(type, job, panel_width, column, depth / 4 * 4);
  }
}

VECTOR_INLINE void pack(dtype type, const packing *job, int panel_width) {
  if (job->source.column_stride == 1) {
    pack_by_rows(type, job, panel_width);
  } else {
    pack_by_columns(type, job, panel_width);
  }
  int64_t rest = job->width % panel_width;
  if (rest) pack_elements(type, job, panel_width, job->width - rest, 0);
}

void pack_left(matrix left, int64_t rows, int64_t depth, int tile_rows, float *panels) {
  packing job = {matrix_transposed(left), depth, rows, panels};
  if (tile_rows == PAIRED_ROWS) {
    SPECIALIZE(pack, left.type, &job, PAIRED_ROWS);
  } else {
    SPECIALIZE(pack, left.type, &job, TILE_ROWS);
  }
}

void pack_right(matrix right, int64_t depth, int64_t columns, float *panels) {
  packing job = {right, depth, columns, panels};
  SPECIALIZE(pack, right.type, &job, TILE_COLUMNS);
}
