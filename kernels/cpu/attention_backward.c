#include "kernels/cpu/attention_mask.h"

// For each query, the mean of d_weights under its weights, which is output . d_output.
VECTOR_INLINE void find_means(dtype type, const head *self, matrix d_output, span queries,
                              float *means) {
  for (int64_t query = queries.start; query < queries.end; query++) {
    int64_t at = query * d_output.row_stride;
    floats sum = {0};
    VECTOR_LOOP(i, count, self->width,
                sum += vector_load(self->output.data, type, at + i, count) *
                       vector_load(d_output.data, type, at + i, count));
    means[query - queries.start] = vector_sum(sum);
  }
}

// From scores and d_weights to weights and d_scores.
VECTOR_INLINE void softmax_backward(dtype type, head self, const float *means, column lanes) {
  floats mean = vector_load(means, DTYPE_FP32, lanes.offset, LANES);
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

// `sums` is [2, length, head_pitch]: what this head adds to the gradients of its keys and values.
static void head_backward(const head *self, const attention_args *args, int64_t index,
                          float *sums) {
  dtype type = self->thread->precision;
  int64_t sequence = index / args->heads, own = index % args->heads;
  int64_t size = self->length * head_pitch(args);
  matrix d_output = head_view(args, args->d_output, type, (head_layout){args->length, args->heads},
                              sequence, own);
  matrix d_queries = head_view(args, args->d_qkv, type, qkv_layout(args), sequence, own);
  memset(sums, 0, (size_t)(2 * size) * sizeof *sums);
  float means[ONEDNN_BLOCK] = {0};
  for (int64_t start = 0; start < self->length; start += self->block) {
    piece part = head_first_piece(self, start);
    block_rows queries = head_take_rows(self, self->queries, part.queries, self->block_copies[0]);
    block_rows d_rows = head_take_rows(self, d_output, part.queries, self->block_copies[1]);
    SPECIALIZE(find_means, type, self, d_output, part.queries, means);
    for (; span_length(part.keys); part = head_next_piece(self, part)) {
      head_compare(self, part, self->keys, queries, self->scores);
      head_compare(self, part, self->values, d_rows, self->d_weights);
      for (int64_t query = start; query < part.queries.end; query += LANES) {
        SPECIALIZE(softmax_backward, self->weights.type, *self, means,
                   column_at(self, part, query));
      }
      head_scatter(self, part, self->weights, d_rows, sums + size);
      head_scatter(self, part, self->d_scores, queries, sums);
      head_gather(self, part, self->d_scores, self->keys);
    }
    for (int64_t row = 0; row < span_length(part.queries); row++) {
      SPECIALIZE(head_store_row, type, self, row, 1, matrix_from(d_queries, start, 0));
    }
  }
}

// Adds up the `sums` of the heads that a key head serves. `index` counts those of all sequences.
VECTOR_INLINE void store_sums(dtype type, attention_args args, int64_t index, const float *sums,
                              span rows) {
  int64_t key_heads = attention_key_heads(&args), group = args.heads / key_heads;
  int64_t pitch = head_pitch(&args), size = args.length * pitch;
  for (int part = 0; part < 2; part++, sums += size) {
    matrix target = head_view(&args, args.d_qkv, type, qkv_layout(&args), index / key_heads,
                              args.heads + part * key_heads + index % key_heads);
    for (int64_t row = rows.start; row < rows.end; row++) {
      VECTOR_LOOP(i, count, args.head_width, {
        floats sum = {0};
        for (int64_t member = 0; member < group; member++) {
          sum += vector_load(sums + member * 2 * size, DTYPE_FP32, row * pitch + i, LANES);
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
    float *sums = thread->head_sums ? thread->head_sums + index * 2 * self.length * head_pitch(args)
                                    : self.spare;
    head_backward(&self, args, index, sums);
    if (thread->head_sums) continue;
    SPECIALIZE(store_sums, thread->precision, *args, index, sums, (span){0, self.length});
  }
}

void OPERATION(attention_sum_heads)(cpu_thread *thread, const attention_args *args) {
  int64_t group_size = args->heads / args->key_heads * 2 * args->length * head_pitch(args);
  for (int64_t index = 0; index < args->sequences * args->key_heads; index++) {
    SPECIALIZE(store_sums, thread->precision, *args, index, thread->head_sums + index * group_size,
               thread_rows(thread, args->length));
  }
}
