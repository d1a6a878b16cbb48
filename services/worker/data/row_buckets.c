#include "services/worker/data/row_buckets.h"

#include "services/base/memory.h"
#include "services/worker/data/shuffle.h"

enum { LENGTH_STEP = 8 };  // fewer shapes, for libraries that plan each

static int64_t padded_length(const row_buckets *self, int64_t row) {
  int64_t places = self->rows->pieces[row].places;
  return MINIMUM((places + LENGTH_STEP - 1) / LENGTH_STEP * LENGTH_STEP, self->length);
}

bool row_buckets_cut(row_buckets *self, const bucket_rule *rule, uint64_t key, status *error) {
  int64_t count = self->rows->count;
  size_t bytes = (size_t)count * sizeof(int64_t);
  buffer *scratch = buffer_create(bytes, error);
  if (scratch) self->memory = buffer_create(2 * bytes + sizeof(int64_t), error);
  if (scratch && self->memory) {
    int64_t *lengths = scratch->data;
    int64_t *order = self->memory->data;
    self->cut = (buckets){order, order + count};
    for (int64_t i = 0; i < count; i++) lengths[i] = padded_length(self, shuffle_at(key, count, i));
    buckets_cut(&self->cut, rule, lengths, count);
    for (int64_t i = 0; i < count; i++) order[i] = shuffle_at(key, count, order[i]);
  }
  for (int64_t i = 0; i < self->cut.count; i++) {
    dataset_batch each = row_buckets_at(self, i);
    self->padded_tokens += each.sequences * each.length;
  }
  buffer_release(scratch);
  return self->memory != NULL;
}

void row_buckets_clear(row_buckets *self) {
  buffer_release(self->memory);
  *self = (row_buckets){0};
}

dataset_batch row_buckets_at(const row_buckets *self, int64_t index) {
  int64_t first = self->cut.firsts[index];
  int64_t end = self->cut.firsts[index + 1];
  return (dataset_batch){first, end - first, padded_length(self, self->cut.order[end - 1])};
}
