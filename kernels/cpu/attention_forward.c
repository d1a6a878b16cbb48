#include <float.h>

#include "kernels/cpu/attention_mask.h"

// Of a column's queries, over the pieces so far. Weights and sums are relative to the peak.
typedef struct running {
  floats peak, total;
} running;

static void shrink_sums(const head *self, const column *lanes, floats factors) {
  for (int lane = 0; lane < lanes->count; lane++) {
    if (factors[lane] == 1) continue;
    floats *sums = matrix_from(self->sums, lanes->offset + lane, 0).data;
    for (int64_t i = 0; i * LANES < self->columns; i++) sums[i] *= factors[lane];
  }
}

VECTOR_INLINE void softmax(dtype type, const head *self, column lanes, running *so_far) {
  const floats *scores = matrix_from(self->scores, 0, lanes.offset).data;
  void *weights = self->weights.data;
  const int64_t block = self->block, stride = block / LANES;
  const float rate = self->scale * LOG2_E;
  floats peak = so_far->peak, total = {0};
  for (int64_t key = lanes.seen.start; key < lanes.seen.end; key++) {
    peak = vector_max(peak, mask(scores[key * stride], &lanes, key, -FLT_MAX));
  }
  for (int64_t key = lanes.seen.start; key < lanes.seen.end; key++) {
    floats weight = mask(vector_exp2((scores[key * stride] - peak) * rate), &lanes, key, 0);
    vector_store(weights, type, key * block + lanes.offset, LANES, weight);
    total += weight;
  }
  clear_unseen(type, self->weights, &lanes);
  floats kept = vector_exp2((so_far->peak - peak) * rate);
  shrink_sums(self, &lanes, vector_select(so_far->total == 0, vector_fill(1), kept));
  *so_far = (running){peak, so_far->total * kept + total};
}

static void attend_block(const head *self, int64_t start) {
  piece part = head_first_piece(self, start);
  int64_t count = span_length(part.queries);
  block_rows queries = head_take_rows(self, self->queries, part.queries, self->block_copies[0]);
  running columns[MOST_BLOCK_VECTORS];
  for (int64_t i = 0; i * LANES < count; i++) columns[i] = (running){vector_fill(-FLT_MAX)};
  for (; span_length(part.keys); part = head_next_piece(self, part)) {
    head_compare(self, part, self->keys, queries, self->scores);
    for (int64_t i = 0; i * LANES < count; i++) {
      SPECIALIZE(softmax, self->weights.type, self, column_at(self, part, start + i * LANES),
                 &columns[i]);
    }
    head_gather(self, part, self->weights, self->values);
  }
  matrix output = matrix_from(self->output, start, 0);
  for (int64_t row = 0; row < count; row++) {
    const running *each = &columns[row / LANES];
    float total = each->total[row % LANES];
    self->log_sum_exp[start + row] = each->peak[row % LANES] * self->scale + logf(total);
    SPECIALIZE(head_store_row, output.type, self, row, 1 / total, output);
  }
}

void OPERATION(attention_forward)(cpu_thread *thread, const attention_args *args) {
  head self;
  if (!head_prepare(&self, thread, args)) return;
  // In turn, because the work on a sequence depends on the examples that are packed into it.
  for (int64_t index = thread->index; index < args->sequences * args->heads;
       index += thread->count) {
    head_select(&self, args, index);
    for (int64_t start = 0; start < self.length; start += self.block) attend_block(&self, start);
  }
}
