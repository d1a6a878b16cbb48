#include "kernels/cpu/attention_head.h"

VECTOR_INLINE void softmax(dtype type, head self, column lanes) {
  floats *scores = matrix_from(self.scores, 0, lanes.offset).data;
  int64_t stride = self.block / LANES;
  floats peak = vector_fill(-INFINITY), sum = {0};
  for (int64_t key = lanes.seen.start; key < lanes.seen.end; key++) {
    peak = vector_max(peak, mask(scores[key * stride], &lanes, key, -INFINITY));
  }
  for (int64_t key = lanes.seen.start; key < lanes.seen.end; key++) {
    floats weight = vector_exp2((scores[key * stride] - peak) * (self.scale * LOG2_E));
    scores[key * stride] = mask(weight, &lanes, key, 0);
    sum += scores[key * stride];
  }
  floats share = 1 / sum;
  for (int64_t key = lanes.seen.start; key < lanes.seen.end; key++) {
    vector_store(self.weights.data, type, key * self.block + lanes.offset, LANES,
                 scores[key * stride] * share);
  }
  clear_unseen(type, self.weights, &lanes);
  for (int lane = 0; lane < lanes.count; lane++) {
    self.log_sum_exp[lanes.query + lane] = peak[lane] * self.scale + logf(sum[lane]);
  }
}

void OPERATION(attention_forward)(cpu_thread *thread, const attention_args *args) {
  head self;
  if (!head_prepare(&self, thread, args)) return;
  // In turn, because the work on a sequence depends on the examples that are packed into it.
  for (int64_t index = thread->index; index < args->sequences * args->heads;
       index += thread->count) {
    head_select(&self, args, index);
    for (int64_t start = 0; start < self.length; start += self.block) {
      query_block block = block_at(&self, start);
      compare(&self, block, self.keys, self.queries, self.scores);
      for (int64_t query = start; query < block.queries.end; query += LANES) {
        SPECIALIZE(softmax, thread->precision, self, column_at(&self, block, query));
      }
      gather(&self, block, self.weights, self.values, self.output);
    }
  }
}
