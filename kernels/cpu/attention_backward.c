#include "kernels/cpu/attention_head.h"

// by_key += weights x by_query
static void scatter(const head *self, query_block block, matrix weights, matrix by_query,
                    float *by_key) {
  matrix sums = matrix_of(by_key + block.keys.start * self->width, DTYPE_FP32, self->width);
  multiply(self->thread, &(product){.rows = span_length(block.keys),
                                    .columns = self->width,
                                    .depth = span_length(block.queries),
                                    .left = weights,
                                    .right = matrix_from(by_query, block.queries.start, 0),
                                    .output = sums,
                                    .addend = sums});
}

// For each query, the mean of d_weights under its weights, which is output . d_output.
VECTOR_INLINE floats mean_d_weight(dtype type, const head *self, matrix d_output,
                                   const column *lanes) {
  floats means = {0};
  for (int lane = 0; lane < lanes->count; lane++) {
    int64_t at = (lanes->query + lane) * d_output.row_stride;
    floats sum = {0};
    VECTOR_LOOP(i, count, self->width,
                sum += vector_load(self->output.data, type, at + i, count) *
                       vector_load(d_output.data, type, at + i, count));
    means[lane] = vector_sum(sum);
  }
  return means;
}

// From scores and d_weights to weights and d_scores.
VECTOR_INLINE void softmax_backward(dtype type, head self, matrix d_output, column lanes) {
  floats mean = mean_d_weight(type, &self, d_output, &lanes);
  floats shift = vector_load(self.log_sum_exp, DTYPE_FP32, lanes.query, lanes.count) * -LOG2_E;
  for (int64_t key = lanes.seen.start; key < lanes.seen.end; key++) {
    int64_t at = key * self.block + lanes.offset;
    floats score = vector_load(self.scores.data, DTYPE_FP32, at, LANES);
    floats d_weight = vector_load(self.d_weights.data, DTYPE_FP32, at, LANES);
    floats weight = vector_exp2(vector_fma(score, vector_fill(self.scale * LOG2_E), shift));
    weight = mask(weight, &lanes, key, 0);
    vector_store(self.weights.data, type, at, LANES, weight);
    vector_store(self.d_scores.data, type, at, LANES, weight * ((d_weight - mean) * self.scale));
  }
  clear_unseen(type, self.weights, &lanes);
  clear_unseen(type, self.d_scores, &lanes);
}

// `sums` is [2, length, width]: what this head adds to the gradients of its keys and its values.
static void head_backward(const head *self, const attention_args *args, int64_t index,
                          float *sums) {
  dtype type = self->thread->precision;
  int64_t sequence = index / args->heads, own = index % args->heads;
  int64_t size = self->length * self->width;
  matrix d_output = head_view(args, args->d_output, type, (head_layout){args->length, args->heads},
                              sequence, own);
  matrix d_queries = head_view(args, args->d_qkv, type, qkv_layout(args), sequence, own);
  memset(sums, 0, (size_t)(2 * size) * sizeof *sums);
  for (int64_t start = 0; start < self->length; start += self->block) {
    query_block block = block_at(self, start);
    compare(self, block, self->keys, self->queries, self->scores);
    compare(self, block, self->values, d_output, self->d_weights);
    for (int64_t query = start; query < block.queries.end; query += LANES) {
      SPECIALIZE(softmax_backward, type, *self, d_output, column_at(self, block, query));
    }
    scatter(self, block, self->weights, d_output, sums + size);
    scatter(self, block, self->d_scores, self->queries, sums);
    gather(self, block, self->d_scores, self->keys, d_queries);
  }
}

// Adds up the `sums` of the heads that a key head serves. `index` counts those of all sequences.
VECTOR_INLINE void store_sums(dtype type, attention_args args, int64_t index, const float *sums,
                              span rows) {
  int64_t key_heads = attention_key_heads(&args), group = args.heads / key_heads;
  int64_t size = args.length * args.head_width;
  for (int part = 0; part < 2; part++, sums += size) {
    matrix target = head_view(&args, args.d_qkv, type, qkv_layout(&args), index / key_heads,
                              args.heads + part * key_heads + index % key_heads);
    for (int64_t row = rows.start; row < rows.end; row++) {
      VECTOR_LOOP(i, count, args.head_width, {
        floats sum = {0};
        for (int64_t member = 0; member < group; member++) {
          sum +=
              vector_load(sums + member * 2 * size, DTYPE_FP32, row * args.head_width + i, count);
        }
        vector_store(target.data, type, row * target.row_stride + i, count, sum);
      });
    }
  }
}

void OPERATION(attention_backward)(cpu_thread *thread, const attention_args *args) {
  head self;
  if (!head_prepare(&self, thread, args)) return;
  for (int64_t index = thread->index; index < args->sequences * args->heads;
       index += thread->count) {
    head_select(&self, args, index);
    float *sums =
        thread->head_sums ? thread->head_sums + index * 2 * self.length * self.width : self.spare;
    head_backward(&self, args, index, sums);
    if (thread->head_sums) continue;
    SPECIALIZE(store_sums, thread->precision, *args, index, sums, (span){0, self.length});
  }
}

void OPERATION(attention_sum_heads)(cpu_thread *thread, const attention_args *args) {
  int64_t group_size = args->heads / args->key_heads * 2 * args->length * args->head_width;
  for (int64_t index = 0; index < args->sequences * args->key_heads; index++) {
    SPECIALIZE(store_sums, thread->precision, *args, index, thread->head_sums + index * group_size,
               thread_rows(thread, args->length));
  }
}
