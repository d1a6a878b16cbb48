#include "kernels/cpu/attention_head.h"

#include "kernels/matrix/pack.h"
#include "kernels/matrix/scratch.h"

// oneDNN prepares each shape, so its keys start only at multiples of a step.
enum { TILES_PIECE = 192, ONEDNN_PIECE = 1024, ONEDNN_KEY_STEP = 64 };

bool head_prepare(head *self, cpu_thread *thread, const attention_args *args) {
  int64_t cached = args->cache ? args->cached : 0, keys = cached + args->length;
  bool copies = thread->products.engine != ENGINE_ONEDNN && args->length > 1;
  int64_t block = args->length == 1 ? LANES : (copies ? TILES_BLOCK : ONEDNN_BLOCK);
  int64_t piece_keys = copies ? TILES_PIECE : ONEDNN_PIECE, pitch = head_pitch(args);
  int64_t scores = piece_keys * block, rows = block * pitch, spare = 2 * args->length * pitch;
  int64_t floats_needed = 3 * scores + 5 * rows + spare + (copies ? 2 * keys * pitch : 0);
  float *memory = scratch_reserve(&thread->attention_scratch, (size_t)floats_needed * sizeof(float),
                                  &thread->error);
  if (!memory) return false;
  float *sums = memory + 3 * scores;
  *self =
      (head){.thread = thread,
             .length = args->length,
             .width = args->head_width,
             .cached = cached,
             .window = args->window ? args->window : keys,
             .block = block,
             .piece_keys = piece_keys,
             .copies = copies,
             .columns = copies ? (args->head_width + LANES - 1) / LANES * LANES : args->head_width,
             .scale = 1 / sqrtf((float)args->head_width),
             .scores = matrix_of(memory, DTYPE_FP32, block),
             .d_weights = matrix_of(memory + scores, DTYPE_FP32, block),
             .sums = matrix_of(sums, DTYPE_FP32, pitch),
             .block_copies = {sums + rows, sums + 3 * rows},
             .spare = sums + 5 * rows,
             .key_copies = sums + 5 * rows + spare};
  bool narrow = thread->precision == DTYPE_BF16 && !copies;
  self->weights = narrow ? matrix_of(memory + 2 * scores, DTYPE_BF16, block) : self->scores;
  self->d_scores = narrow ? matrix_from(self->weights, piece_keys, 0) : self->d_weights;
  return true;
}

VECTOR_INLINE void copy_rows(dtype type, matrix from, matrix to, int64_t rows, int64_t width) {
  for (int64_t row = 0; row < rows; row++) {
    VECTOR_LOOP(i, count, width,
                vector_store(to.data, DTYPE_FP32, row * to.row_stride + i, LANES,
                             vector_load(from.data, type, row * from.row_stride + i, count)));
  }
}

static matrix copy_of(const head *self, matrix view, int64_t rows, float *room) {
  matrix copy = matrix_of(room, DTYPE_FP32, self->sums.row_stride);
  SPECIALIZE(copy_rows, view.type, view, copy, rows, self->width);
  return copy;
}

void head_select(head *self, const attention_args *args, int64_t index) {
  dtype type = self->thread->precision;
  int64_t sequence = index / args->heads, own = index % args->heads;
  int64_t key_heads = attention_key_heads(args), key = own / (args->heads / key_heads);
  self->queries = head_view(args, args->qkv, type, qkv_layout(args), sequence, own);
  self->keys =
      args->cache ? head_view(args, args->cache, type, (head_layout){args->capacity, 2 * key_heads},
                              sequence, key)
                  : head_view(args, args->qkv, type, qkv_layout(args), sequence, args->heads + key);
  self->values = matrix_from(self->keys, 0, key_heads * args->head_width);
  self->output =
      head_view(args, args->output, type, (head_layout){args->length, args->heads}, sequence, own);
  self->log_sum_exp = args->log_sum_exp + index * args->length;
  self->positions = args->positions ? args->positions + sequence * args->length : NULL;
  if (!self->copies) return;
  int64_t keys = self->cached + self->length;
  self->keys = copy_of(self, self->keys, keys, self->key_copies);
  self->values = copy_of(self, self->values, keys, self->key_copies + keys * head_pitch(args));
}

piece head_first_piece(const head *self, int64_t query) {
  span queries = {query, MINIMUM(self->length, query + self->block)};
  int64_t first = first_key(self, query);
  if (self->thread->products.engine == ENGINE_ONEDNN) first -= first % ONEDNN_KEY_STEP;
  memset(self->sums.data, 0,
         (size_t)(span_length(queries) * self->sums.row_stride) * sizeof(float));
  return head_next_piece(self, (piece){queries, {first, first}});
}

block_rows head_take_rows(const head *self, matrix by_query, span queries, float *room) {
  matrix rows = matrix_from(by_query, queries.start, 0);
  if (!self->copies) return (block_rows){rows};
  block_rows made = {copy_of(self, rows, span_length(queries), room),
                     room + self->block * self->sums.row_stride};
  pack_right(matrix_transposed(made.rows), self->width, span_length(queries), made.panels);
  return made;
}

// Each panel of queries stops at the key of its last.
static void compare_panels(const head *self, piece part, product work, const float *panels) {
  matrix result = work.output;
  for (int64_t start = 0, count = work.columns; start < count; start += TILE_COLUMNS) {
    int64_t end = MINIMUM(count, start + TILE_COLUMNS);
    work.rows = MINIMUM(part.keys.end, self->cached + part.queries.start + end) - part.keys.start;
    work.columns = (end - start + LANES - 1) / LANES * LANES;
    work.right = matrix_of(panels + start * self->width, DTYPE_FP32, TILE_COLUMNS);
    work.output = matrix_from(result, 0, start);
    multiply_near(&work);
  }
}

void head_compare(const head *self, piece part, matrix by_key, block_rows by_query, matrix result) {
  product work = {.rows = span_length(part.keys),
                  .columns = span_length(part.queries),
                  .depth = self->width,
                  .left = matrix_from(by_key, part.keys.start, 0),
                  .right = matrix_transposed(by_query.rows),
                  .output = result};
  if (self->copies) {
    compare_panels(self, part, work, by_query.panels);
  } else if (work.columns > 1) {
    multiply(self->thread, &work);
  } else {
    multiply_row(&(product){.rows = 1,
                            .columns = work.rows,
                            .depth = work.depth,
                            .left = by_query.rows,
                            .right = matrix_transposed(work.left),
                            .output = matrix_transposed(result)});
  }
}

static void add_product(const head *self, product work) {
  work.columns = self->columns;
  work.addend = work.output;
  if (self->copies) {
    multiply_near(&work);
  } else if (work.rows > 1) {
    multiply(self->thread, &work);
  } else {
    multiply_row(&work);
  }
}

void head_gather(const head *self, piece part, matrix weights, matrix by_key) {
  add_product(self, (product){.rows = span_length(part.queries),
                              .depth = span_length(part.keys),
                              .left = matrix_transposed(weights),
                              .right = matrix_from(by_key, part.keys.start, 0),
                              .output = self->sums});
}

void head_scatter(const head *self, piece part, matrix weights, block_rows by_query,
                  float *by_key) {
  matrix sums = matrix_of(by_key, DTYPE_FP32, self->sums.row_stride);
  add_product(self, (product){.rows = span_length(part.keys),
                              .depth = span_length(part.queries),
                              .left = weights,
                              .right = by_query.rows,
                              .output = matrix_from(sums, part.keys.start, 0)});
}
