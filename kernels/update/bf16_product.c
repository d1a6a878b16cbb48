#include "kernels/update/bf16_product.h"

#include <pthread.h>
#include <stdlib.h>

#include "kernels/matrix/multiplier.h"
#include "kernels/update/loops.h"
#include "kernels/vector/denormals.h"
#include "services/base/log.h"
#include "services/base/memory.h"

enum {
  // The most rows or columns in a tile of the result. oneDNN computes all of one that lies on the
  // diagonal of a symmetric result, so its tiles are smaller.
  SIDE = 384,
  ONEDNN_SIDE = 256,
  SIDE_UNIT = 32,
  PITCH = SIDE + 16,  // between its rows; with many factors of two, a column crowds few cache sets
};

// What a thread needs for a tile. There are as many as were ever in use at once.
typedef struct bench {
  multiplier products;
  float sums[SIDE * PITCH];
  struct bench *next;
} bench;

static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static bench *idle;

dtype bf16_storage(void) { return matrix_has_bf16(isa_best()) ? DTYPE_BF16 : DTYPE_FP32; }

static bench *take_bench(void) {
  pthread_mutex_lock(&idle_lock);
  bench *taken = idle;
  if (taken) idle = taken->next;
  pthread_mutex_unlock(&idle_lock);
  if (taken) return taken;
  taken = memory_new(bench, 1);
  taken->products = (multiplier){matrix_fastest_engine(isa_best(), DTYPE_BF16), isa_best()};
  return taken;
}

static void leave_bench(bench *used) {
  pthread_mutex_lock(&idle_lock);
  used->next = idle;
  idle = used;
  pthread_mutex_unlock(&idle_lock);
}

typedef struct tiling {
  const bf16_product *work;
  dtype storage;
  int64_t height, width, across;
} tiling;

typedef struct window {
  int64_t top, left, rows, columns;
} window;

static matrix view_of(bf16_matrix x, dtype storage) {
  return x.transposed ? matrix_transposed(matrix_of(x.data, storage, x.rows))
                      : matrix_of(x.data, storage, x.columns);
}

static void multiply_tile(const tiling *self, window part, bench *room) {
  const bf16_product *work = self->work;
  product tile = {.rows = part.rows,
                  .columns = part.columns,
                  .depth = work->left.columns,
                  .left = matrix_from(view_of(work->left, self->storage), part.top, 0),
                  .right = matrix_from(view_of(work->right, self->storage), 0, part.left),
                  .output = matrix_of(room->sums, DTYPE_FP32, PITCH),
                  .upper = work->symmetric && part.top == part.left};
  tile.paired = multiplier_pairs(&room->products, &tile);
  status error;
  if (multiplier_run(&room->products, &tile, &error)) return;
  // Only the want of a few megabytes leads here, which ends the process as it does in memory_new.
  log_at(LOG_ERROR, "cannot multiply matrices: %s", error.message);
  abort();
}

static void store_row(const tiling *self, int64_t row, int64_t column, const float *sums,
                      int64_t count) {
  const bf16_product *work = self->work;
  int64_t index = row * work->right.columns + column;
  scaled_sum sum = {sums, work->scale, element_at(work->addend, self->storage, index),
                    work->addend_scale};
  loops_current()->round_sum(element_at(work->result, self->storage, index), self->storage, sum,
                             count);
}

static void copy_column(float *row, const float *sums, int64_t column, int64_t count) {
  for (int64_t i = 0; i < count; i++) row[i] = sums[i * PITCH + column];
}

static void store_tile(const tiling *self, window part, float *sums) {
  bool symmetric = self->work->symmetric, diagonal = symmetric && part.top == part.left;
  for (int64_t i = 0; i < part.rows; i++) {
    if (diagonal) copy_column(sums + i * PITCH, sums, i, i);
    store_row(self, part.top + i, part.left, sums + i * PITCH, part.columns);
  }
  for (int64_t i = 0; symmetric && !diagonal && i < part.columns; i++) {
    float mirrored[SIDE];
    copy_column(mirrored, sums, i, part.rows);
    store_row(self, part.left + i, part.top, mirrored, part.rows);
  }
}

static void run_tile(void *context, int64_t index) {
  const tiling *self = context;
  window part = {index / self->across * self->height, index % self->across * self->width};
  if (self->work->symmetric && part.top > part.left) return;
  part.rows = MINIMUM(self->height, self->work->left.rows - part.top);
  part.columns = MINIMUM(self->width, self->work->right.columns - part.left);
  unsigned mode = denormals_flush();
  bench *room = take_bench();
  multiply_tile(self, part, room);
  store_tile(self, part, room->sums);
  leave_bench(room);
  denormals_restore(mode);
}

void bf16_product_run(pool *threads, const bf16_product *work) {
  int64_t rows = work->left.rows, columns = work->right.columns;
  if (!rows || !columns) return;
  tiling cut = {work, bf16_storage()};
  int64_t side = cut.storage == DTYPE_BF16 ? ONEDNN_SIDE : SIDE;
  cut.height = even_piece(rows, side, SIDE_UNIT);
  cut.width = even_piece(columns, side, SIDE_UNIT);
  cut.across = (columns + cut.width - 1) / cut.width;
  pool_run(threads, (rows + cut.height - 1) / cut.height * cut.across, run_tile, &cut);
}
