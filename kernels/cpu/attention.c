// Attention for one head and one block of queries at a time, against the keys up to the block's
// end, so that most of the masked half is never computed. Scores are held as [keys, queries]: each
// query has a lane, softmax needs no sums across lanes, and most products pack only the block.
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/variant.h"

// Queries in a block: whole tiles, or for oneDNN, which pays more for each call, a larger number.
enum { TILES_BLOCK = LANES == 16 ? 64 : 48, ONEDNN_BLOCK = 128 };

// One head of one sequence, and the thread's memory for it.
typedef struct head {
  cpu_thread *thread;
  int64_t length, width, block;
  float scale;
  matrix queries, keys, values, output;  // [length, width]
  float *log_sum_exp;                    // [length]
  matrix scores, d_weights;              // [length, block], fp32
  matrix weights, d_scores;              // the same in the device's precision; in fp32, those two
  matrix key_sums, value_sums;           // [length, width], fp32: their gradients so far
} head;

// Part 0, 1 or 2 of `qkv` or its gradient, or with `parts` 1 the output or its gradient.
static matrix head_view(const attention_args *args, const void *array, dtype type, int parts,
                        int part, int64_t index) {
  int64_t width = args->heads * args->head_width;
  return matrix_from(matrix_of(array, type, parts * width), index / args->heads * args->length,
                     part * width + index % args->heads * args->head_width);
}

static bool prepare(head *self, cpu_thread *thread, const attention_args *args) {
  int64_t block = thread->onednn ? ONEDNN_BLOCK : TILES_BLOCK;
  int64_t scores = args->length * block, sums = args->length * args->head_width;
  float *memory = scratch_reserve(&thread->attention_scratch,
                                  (size_t)(3 * scores + 2 * sums) * sizeof(float), &thread->error);
  if (!memory) return false;
  *self = (head){.thread = thread,
                 .length = args->length,
                 .width = args->head_width,
                 .block = block,
                 .scale = 1 / sqrtf((float)args->head_width),
                 .scores = matrix_of(memory, DTYPE_FP32, block),
                 .d_weights = matrix_of(memory + scores, DTYPE_FP32, block),
                 .key_sums = matrix_of(memory + 3 * scores, DTYPE_FP32, args->head_width),
                 .value_sums = matrix_of(memory + 3 * scores + sums, DTYPE_FP32, args->head_width)};
  bool narrow = thread->precision == DTYPE_BF16;
  self->weights = narrow ? matrix_of(memory + 2 * scores, DTYPE_BF16, block) : self->scores;
  self->d_scores = narrow ? matrix_from(self->weights, args->length, 0) : self->d_weights;
  return true;
}

static void select_head(head *self, const attention_args *args, int64_t index) {
  dtype type = self->thread->precision;
  self->queries = head_view(args, args->qkv, type, 3, 0, index);
  self->keys = head_view(args, args->qkv, type, 3, 1, index);
  self->values = head_view(args, args->qkv, type, 3, 2, index);
  self->output = head_view(args, args->output, type, 1, 0, index);
  self->log_sum_exp = args->log_sum_exp + index * args->length;
}

// result [keys, queries] = by_key x by_query'
static void compare(const head *self, span block, matrix by_key, matrix by_query, matrix result) {
  multiply(self->thread,
           &(product){.rows = block.end,
                      .columns = block.end - block.start,
                      .depth = self->width,
                      .left = by_key,
                      .right = matrix_transposed(matrix_from(by_query, block.start, 0)),
                      .output = result});
}

// by_query = weights' x by_key
static void gather(const head *self, span block, matrix weights, matrix by_key, matrix by_query) {
  multiply(self->thread, &(product){.rows = block.end - block.start,
                                    .columns = self->width,
                                    .depth = block.end,
                                    .left = matrix_transposed(weights),
                                    .right = by_key,
                                    .output = matrix_from(by_query, block.start, 0)});
}

// by_key += weights x by_query. The last block comes first: it reaches all keys, and adds to none.
static void scatter(const head *self, span block, matrix weights, matrix by_query, matrix by_key) {
  multiply(self->thread, &(product){.rows = block.end,
                                    .columns = self->width,
                                    .depth = block.end - block.start,
                                    .left = weights,
                                    .right = matrix_from(by_query, block.start, 0),
                                    .output = by_key,
                                    .addend = block.end < self->length ? by_key : (matrix){0}});
}

// Up to LANES queries of a block. Lanes past the block's end compute on what the memory holds, and
// nothing reads them.
typedef struct column {
  int64_t query;   // the first
  int64_t offset;  // in a row of scores
  int count;
  int64_t seen;  // keys that any of them sees
} column;

static column column_at(span block, int64_t query) {
  int count = (int)MINIMUM(LANES, block.end - query);
  return (column){query, query - block.start, count, query + count};
}

// x in the lanes whose query sees this key, else `hidden`.
VECTOR_INLINE floats mask(floats x, column lanes, int64_t key, float hidden) {
  if (key <= lanes.query) return x;
  masks visible = vector_lane_numbers() >= (int32_t)(key - lanes.query);
  return vector_select(visible, x, vector_fill(hidden));
}

VECTOR_INLINE void clear_unseen(dtype type, matrix target, span block, column lanes) {
  for (int64_t key = lanes.seen; key < block.end; key++) {
    vector_store(target.data, type, key * target.row_stride + lanes.offset, LANES, vector_fill(0));
  }
}

VECTOR_INLINE void softmax(dtype type, head self, span block, column lanes) {
  floats *scores = matrix_from(self.scores, 0, lanes.offset).data;
  int64_t stride = self.block / LANES;
  floats peak = vector_fill(-INFINITY), sum = {0};
  for (int64_t key = 0; key < lanes.seen; key++) {
    peak = vector_max(peak, mask(scores[key * stride], lanes, key, -INFINITY));
  }
  for (int64_t key = 0; key < lanes.seen; key++) {
    floats weight = vector_exp2((scores[key * stride] - peak) * (self.scale * LOG2_E));
    scores[key * stride] = mask(weight, lanes, key, 0);
    sum += scores[key * stride];
  }
  floats share = 1 / sum;
  for (int64_t key = 0; key < lanes.seen; key++) {
    vector_store(self.weights.data, type, key * self.block + lanes.offset, LANES,
                 scores[key * stride] * share);
  }
  clear_unseen(type, self.weights, block, lanes);
  for (int lane = 0; lane < lanes.count; lane++) {
    self.log_sum_exp[lanes.query + lane] = peak[lane] * self.scale + logf(sum[lane]);
  }
}

void OPERATION(attention_forward)(cpu_thread *thread, const attention_args *args) {
  head self;
  if (!prepare(&self, thread, args)) return;
  span heads = thread_rows(thread, args->sequences * args->heads);
  for (int64_t index = heads.start; index < heads.end; index++) {
    select_head(&self, args, index);
    for (int64_t start = 0; start < self.length; start += self.block) {
      span block = {start, MINIMUM(self.length, start + self.block)};
      compare(&self, block, self.keys, self.queries, self.scores);
      for (int64_t query = block.start; query < block.end; query += LANES) {
        SPECIALIZE(softmax, thread->precision, self, block, column_at(block, query));
      }
      gather(&self, block, self.weights, self.values, self.output);
    }
  }
}

// For each query, the mean of d_weights under its weights, which is output . d_output.
VECTOR_INLINE floats mean_d_weight(dtype type, const head *self, matrix d_output, column lanes) {
  floats means = {0};
  for (int lane = 0; lane < lanes.count; lane++) {
    int64_t at = (lanes.query + lane) * d_output.row_stride;
    floats sum = {0};
    VECTOR_LOOP(i, count, self->width,
                sum += vector_load(self->output.data, type, at + i, count) *
                       vector_load(d_output.data, type, at + i, count));
    means[lane] = vector_sum(sum);
  }
  return means;
}

// From scores and d_weights to weights and d_scores.
VECTOR_INLINE void softmax_backward(dtype type, head self, matrix d_output, span block,
                                    column lanes) {
  floats mean = mean_d_weight(type, &self, d_output, lanes);
  floats shift = vector_load(self.log_sum_exp, DTYPE_FP32, lanes.query, lanes.count) * -LOG2_E;
  for (int64_t key = 0; key < lanes.seen; key++) {
    int64_t at = key * self.block + lanes.offset;
    floats score = vector_load(self.scores.data, DTYPE_FP32, at, LANES);
    floats d_weight = vector_load(self.d_weights.data, DTYPE_FP32, at, LANES);
    floats weight = vector_exp2(vector_fma(score, vector_fill(self.scale * LOG2_E), shift));
    weight = mask(weight, lanes, key, 0);
    vector_store(self.weights.data, type, at, LANES, weight);
    vector_store(self.d_scores.data, type, at, LANES, weight * ((d_weight - mean) * self.scale));
  }
  clear_unseen(type, self.weights, block, lanes);
  clear_unseen(type, self.d_scores, block, lanes);
}

VECTOR_INLINE void store_sums(dtype type, head self, matrix sums, matrix target) {
  for (int64_t row = 0; row < self.length; row++) {
    VECTOR_LOOP(i, count, self.width,
                vector_store(target.data, type, row * target.row_stride + i, count,
                             vector_load(sums.data, DTYPE_FP32, row * self.width + i, count)));
  }
}

static void head_backward(const head *self, const attention_args *args, int64_t index) {
  dtype type = self->thread->precision;
  matrix d_output = head_view(args, args->d_output, type, 1, 0, index);
  matrix d_queries = head_view(args, args->d_qkv, type, 3, 0, index);
  for (int64_t start = (self->length - 1) / self->block * self->block; start >= 0;
       start -= self->block) {
    span block = {start, MINIMUM(self->length, start + self->block)};
    compare(self, block, self->keys, self->queries, self->scores);
    compare(self, block, self->values, d_output, self->d_weights);
    for (int64_t query = block.start; query < block.end; query += LANES) {
      SPECIALIZE(softmax_backward, type, *self, d_output, block, column_at(block, query));
    }
    scatter(self, block, self->weights, d_output, self->value_sums);
    scatter(self, block, self->d_scores, self->queries, self->key_sums);
    gather(self, block, self->d_scores, self->keys, d_queries);
  }
  SPECIALIZE(store_sums, type, *self, self->key_sums,
             head_view(args, args->d_qkv, type, 3, 1, index));
  SPECIALIZE(store_sums, type, *self, self->value_sums,
             head_view(args, args->d_qkv, type, 3, 2, index));
}

void OPERATION(attention_backward)(cpu_thread *thread, const attention_args *args) {
  head self;
  if (!prepare(&self, thread, args)) return;
  span heads = thread_rows(thread, args->sequences * args->heads);
  for (int64_t index = heads.start; index < heads.end; index++) {
    select_head(&self, args, index);
    head_backward(&self, args, index);
  }
}
