// The loop that attention's kernels share. A block keeps some positions of one head, streams the
// others past them through shared memory, and makes one panel of the results' columns.
#ifndef KERNELS_CUDA_SWEEP_CUH
#define KERNELS_CUDA_SWEEP_CUH

#include "kernels/cuda/fragment.cuh"

constexpr int SWEEP_WARPS = 4, SWEEP_THREADS = SWEEP_WARPS * WARP;
constexpr int MAX_SWEEP_ROWS = 128;
constexpr size_t MAX_SHARED_BYTES = 99 << 10;  // of a block at compute capability 8.6

// One head's [length, width] part of an array.
template <typename T>
struct head_matrix {
  T *data;
  int stride, length, width;

  // Starts to copy ROWS rows of a panel; wait_for_panels ends that. Past the edges it gets zeros.
  template <int ROWS, int WIDTH>
  __device__ void fetch(T *panel, int first_row, int first_column) const {
    constexpr int CHUNK = 16 / sizeof(T), CHUNKS = WIDTH / CHUNK;
    const T *corner = data + int64_t{first_row} * stride + first_column;
    int rows = length - first_row, columns = width - first_column;
    if (width % CHUNK == 0) {
      int column = threadIdx.x % CHUNKS * CHUNK;
      UNROLLED for (int above = 0; above < ROWS; above += SWEEP_THREADS / CHUNKS) {
        int row = above + threadIdx.x / CHUNKS;
        bool inside = row < rows && column < columns;
        start_copy(panel + row * PITCH<T, WIDTH> + column,
                   corner + (inside ? row * stride + column : 0), inside ? 16 : 0);
      }
      return;
    }
#pragma unroll 1
    for (int i = threadIdx.x; i < ROWS * WIDTH; i += SWEEP_THREADS) {
      int row = i / WIDTH, column = i % WIDTH;
      bool inside = row < rows && column < columns;
      panel[row * PITCH<T, WIDTH> + column] = inside ? corner[row * stride + column] : T(0.0F);
    }
  }

  // Writes a warp's rows of the block's panel.
  template <int ROWS, int WIDTH>
  __device__ void write(int first_row, const fragment<ROWS, WIDTH> &values) const {
    struct alignas(2 * sizeof(T)) pair {
      T first, second;
    };
    UNROLLED for (int r = 0; r < values.OWN_ROWS; r++) {
      int row = first_row + fragment_row(r), first_column = blockIdx.y * WIDTH;
      if (row >= length) continue;
      T *to = data + int64_t{row} * stride + first_column;
      if (width % 2 == 0) {
        UNROLLED for (int c = 0; c < values.OWN_COLUMNS; c += 2) {
          if (fragment_column(c) >= width - first_column) continue;
          *(pair *)(to + fragment_column(c)) = {T(values.at[r][c]), T(values.at[r][c + 1])};
        }
      } else {
        UNROLLED for (int c = 0; c < values.OWN_COLUMNS; c++) {
          if (fragment_column(c) < width - first_column) to[fragment_column(c)] = values.at[r][c];
        }
      }
    }
  }
};

__device__ inline void wait_for_panels() {
  wait_for_copies();
  __syncthreads();
}

struct position_range {
  int first, end;
};

// Each warp keeps WARP_ROWS positions of KEPT matrices, and two others pass by, STEP positions at a
// time. The grid has one layer for each panel of a head's width. A wide panel must hold all
// of it: there are no registers for going round several.
template <typename T, int KEPT, int WARP_ROWS_, int STEP_, int WIDTH_>
struct sweep {
  static constexpr int WARP_ROWS = WARP_ROWS_, STEP = STEP_, WIDTH = WIDTH_;
  static constexpr int ROWS = SWEEP_WARPS * WARP_ROWS;
  static constexpr int KEPT_PANEL = ROWS * PITCH<T, WIDTH>, STREAMED_PANEL = STEP * PITCH<T, WIDTH>;
  static constexpr size_t SHARED_BYTES = (KEPT * KEPT_PANEL + 4 * STREAMED_PANEL) * sizeof(T);
  static_assert(MAX_SWEEP_ROWS % ROWS == 0 && ROWS % STEP == 0 && SHARED_BYTES <= MAX_SHARED_BYTES);
  static constexpr bool IS_WIDE = WIDTH > 64;
  using products = fragment<WARP_ROWS, STEP>;
  using result = fragment<WARP_ROWS, WIDTH>;

  head_matrix<T> kept[KEPT], streamed[2];
  int first_row;  // of the block

  __device__ int warp_row() const { return first_row + threadIdx.x / WARP * WARP_ROWS; }

  // Streams the block's range. For each step that meets the warp's own range it calls
  // visit(position, sums, panel0, panel1), where sums[i] = kept[i] x streamed[i]' over the whole
  // width and the panels are the block's own columns of the streamed matrices.
  template <typename Visit>
  __device__ void run(position_range block, position_range warp, Visit visit) const {
    T *kept_panels = (T *)dynamic_shared_memory();
    T *arriving = kept_panels + KEPT * KEPT_PANEL, *present = arriving + 2 * STREAMED_PANEL;
    const T *warp_panels = kept_panels + threadIdx.x / WARP * WARP_ROWS * PITCH<T, WIDTH>;
    // Panels go round so that the block's own comes last, and is still there for the visit.
    int panels = IS_WIDE ? 1 : gridDim.y, own_panel = IS_WIDE ? 0 : blockIdx.y, panel = own_panel;
    auto after = [=](int before) { return before + 1 < panels ? before + 1 : 0; };
    fetch<STEP>(streamed, arriving, block.first, after(panel));
    if (IS_WIDE) fetch<ROWS>(kept, kept_panels, first_row, 0);

    if (warp_row() >= kept[0].length) warp.end = 0;
    for (int position = block.first; position < block.end; position += STEP) {
      bool wanted = position < warp.end && position + STEP > warp.first;
      products sums[KEPT] = {};
      do {
        panel = after(panel);
        if (!IS_WIDE && (panels > 1 || position == block.first)) {
          __syncthreads();
          fetch<ROWS>(kept, kept_panels, first_row, panel);
        }
        wait_for_panels();
        T *spent = present;
        present = arriving;
        arriving = spent;
        int next = panel == own_panel ? position + STEP : position;
        if (next < block.end) fetch<STEP>(streamed, arriving, next, after(panel));
        if (!wanted) continue;
        UNROLLED for (int i = 0; i < KEPT; i++) {
          add_row_products<WIDTH>(sums[i], warp_panels + i * KEPT_PANEL,
                                  present + i * STREAMED_PANEL);
        }
      } while (panel != own_panel);
      if (wanted) visit(position, sums, present, present + STREAMED_PANEL);
    }
  }

 private:
  template <int COUNT, int MATRICES>
  static __device__ void fetch(const head_matrix<T> (&matrices)[MATRICES], T *panels, int row,
                               int panel) {
    UNROLLED for (int i = 0; i < MATRICES; i++) {
      matrices[i].template fetch<COUNT, WIDTH>(panels + i * COUNT * PITCH<T, WIDTH>, row,
                                               panel * WIDTH);
    }
  }
};

#endif
