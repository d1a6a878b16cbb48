// What attention's forward and backward share. Both take one head and one block of queries at a
// time, against the keys that the block sees, so that most of what is masked is never computed.
// Scores are held as [keys, queries]: each query has a lane, softmax needs no sums across lanes,
// and most products pack only the block.
#ifndef KERNELS_CPU_ATTENTION_HEAD_H
#define KERNELS_CPU_ATTENTION_HEAD_H

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/variant.h"

// Queries in a block: whole tiles, or for oneDNN, which pays more for each call, a larger number.
// oneDNN also prepares each shape, so its keys start only at multiples of a step.
enum { TILES_BLOCK = LANES == 16 ? 64 : 48, ONEDNN_BLOCK = 128, ONEDNN_KEY_STEP = 64 };

// One head of one sequence, and the thread's memory for it.
typedef struct head {
  cpu_thread *thread;
  int64_t length, width, block, cached, window;
  float scale;
  const int32_t *positions;  // [length], or NULL
  matrix queries, output;    // [length, width]
  matrix keys, values;       // [cached + length, width]
  float *log_sum_exp;        // [length]
  matrix scores, d_weights;  // [a block's keys, block], fp32
  matrix weights, d_scores;  // the same in the device's precision; in fp32, those two
  float *spare;              // [2, length, width]
} head;

// One head of an array [sequences, length, heads, head_width], given as {length, heads}.
typedef struct head_layout {
  int64_t length, heads;
} head_layout;

static inline matrix head_view(const attention_args *args, const void *array, dtype type,
                               head_layout layout, int64_t sequence, int64_t index) {
  return matrix_from(matrix_of(array, type, layout.heads * args->head_width),
                     sequence * layout.length, index * args->head_width);
}

static inline head_layout qkv_layout(const attention_args *args) {
  return (head_layout){args->length, args->heads + 2 * attention_key_heads(args)};
}

static inline bool head_prepare(head *self, cpu_thread *thread, const attention_args *args) {
  int64_t block = thread->onednn ? ONEDNN_BLOCK : TILES_BLOCK;
  if (args->length == 1) block = LANES;
  int64_t cached = args->cache ? args->cached : 0, keys = cached + args->length;
  int64_t scores = keys * block, spare = 2 * args->length * args->head_width;
  float *memory = scratch_reserve(&thread->attention_scratch,
                                  (size_t)(3 * scores + spare) * sizeof(float), &thread->error);
  if (!memory) return false;
  *self = (head){.thread = thread,
                 .length = args->length,
                 .width = args->head_width,
                 .block = block,
                 .cached = cached,
                 .window = args->window ? args->window : keys,
                 .scale = 1 / sqrtf((float)args->head_width),
                 .scores = matrix_of(memory, DTYPE_FP32, block),
                 .d_weights = matrix_of(memory + scores, DTYPE_FP32, block),
                 .spare = memory + 3 * scores};
  bool narrow = thread->precision == DTYPE_BF16;
  self->weights = narrow ? matrix_of(memory + 2 * scores, DTYPE_BF16, block) : self->scores;
  self->d_scores = narrow ? matrix_from(self->weights, keys, 0) : self->d_weights;
  return true;
}

// `index` counts the heads of all sequences.
static inline void head_select(head *self, const attention_args *args, int64_t index) {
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
}

static inline int64_t first_key(const head *self, int64_t query) {
  int64_t own = self->cached + query, before = MINIMUM(own, self->window - 1);
  return own - (self->positions ? MINIMUM(before, self->positions[query]) : before);
}

typedef struct query_block {
  span queries, keys;
} query_block;

static inline query_block block_at(const head *self, int64_t query) {
  int64_t end = MINIMUM(self->length, query + self->block), first = first_key(self, query);
  if (self->thread->onednn) first -= first % ONEDNN_KEY_STEP;
  return (query_block){{query, end}, {first, self->cached + end}};
}

// result [keys, queries] = by_key x by_query'
static inline void compare(const head *self, query_block block, matrix by_key, matrix by_query,
                           matrix result) {
  product work = {.rows = span_length(block.keys),
                  .columns = span_length(block.queries),
                  .depth = self->width,
                  .left = matrix_from(by_key, block.keys.start, 0),
                  .right = matrix_transposed(matrix_from(by_query, block.queries.start, 0)),
                  .output = result};
  if (work.columns > 1) {
    multiply(self->thread, &work);
    return;
  }
  multiply_row(&(product){.rows = 1,
                          .columns = work.rows,
                          .depth = work.depth,
                          .left = matrix_transposed(work.right),
                          .right = matrix_transposed(work.left),
                          .output = matrix_transposed(result)});
}

// by_query = weights' x by_key
static inline void gather(const head *self, query_block block, matrix weights, matrix by_key,
                          matrix by_query) {
  product work = {.rows = span_length(block.queries),
                  .columns = self->width,
                  .depth = span_length(block.keys),
                  .left = matrix_transposed(weights),
                  .right = matrix_from(by_key, block.keys.start, 0),
                  .output = matrix_from(by_query, block.queries.start, 0)};
  if (work.rows > 1) {
    multiply(self->thread, &work);
  } else {
    multiply_row(&work);
  }
}

// Up to LANES queries of a block, whose keys count from the block's first. Lanes past the block's
// end compute on what the memory holds, and nothing reads them.
typedef struct column {
  int64_t query;   // the first
  int64_t offset;  // in a row of scores
  int count;
  int64_t keys;  // the block's
  span seen;     // keys that any of them sees
  span common;   // keys that all of them see; the last is the first query's own
  masks firsts;  // the first key that each sees
} column;

VECTOR_INLINE column column_at(const head *self, query_block block, int64_t query) {
  column made = {.query = query,
                 .offset = query - block.queries.start,
                 .count = (int)MINIMUM(LANES, block.queries.end - query),
                 .keys = span_length(block.keys)};
  for (int lane = 0; lane < made.count; lane++) {
    made.firsts[lane] = (int32_t)MAXIMUM(0, first_key(self, query + lane) - block.keys.start);
  }
  int64_t own = self->cached + query - block.keys.start;
  made.seen = (span){made.firsts[0], own + made.count};
  made.common = (span){made.firsts[made.count - 1], own + 1};
  return made;
}

// x in the lanes whose query sees this key, else `hidden`.
VECTOR_INLINE floats mask(floats x, const column *lanes, int64_t key, float hidden) {
  if (key >= lanes->common.start && key < lanes->common.end) return x;
  masks visible = (vector_lane_numbers() > (int32_t)(key - lanes->common.end)) &
                  (lanes->firsts <= (int32_t)key);
  return vector_select(visible, x, vector_fill(hidden));
}

VECTOR_INLINE void clear_keys(dtype type, matrix target, const column *lanes, span keys) {
  for (int64_t key = keys.start; key < keys.end; key++) {
    vector_store(target.data, type, key * target.row_stride + lanes->offset, LANES, vector_fill(0));
  }
}

VECTOR_INLINE void clear_unseen(dtype type, matrix target, const column *lanes) {
  clear_keys(type, target, lanes, (span){0, lanes->seen.start});
  clear_keys(type, target, lanes, (span){lanes->seen.end, lanes->keys});
}

#endif
