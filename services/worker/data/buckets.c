#include "services/worker/data/buckets.h"

#include <assert.h>
#include <stdlib.h>

#include "services/base/memory.h"

// How many of the waiting examples the next window takes.
static int64_t admit(const bucket_rule *rule, const int64_t *lengths, int64_t waiting) {
  int64_t count = 0;
  for (int64_t longest = 1; count < MINIMUM(waiting, rule->look_ahead); count++) {
    longest = MAXIMUM(longest, lengths[count]);
    int64_t largest_batch = count / rule->batches + 1;
    if (longest > rule->tokens / largest_batch) break;
  }
  assert(count > 0);
  return count;
}

static int compare_examples(const void *left, const void *right, void *context) {
  const int64_t *lengths = context;
  int64_t a = *(const int64_t *)left;
  int64_t b = *(const int64_t *)right;
  if (lengths[a] != lengths[b]) return lengths[a] < lengths[b] ? -1 : 1;
  return (a > b) - (a < b);
}

void buckets_cut(buckets *self, const bucket_rule *rule, const int64_t *lengths, int64_t examples) {
  self->count = 0;
  for (int64_t i = 0; i < examples; i++) self->order[i] = i;
  for (int64_t start = 0, count; start < examples; start += count) {
    count = admit(rule, lengths + start, examples - start);
    qsort_r(self->order + start, (size_t)count, sizeof *self->order, compare_examples,
            (void *)lengths);
    int64_t batches = MINIMUM(rule->batches, count);
    for (int64_t i = 0; i < batches; i++) self->firsts[self->count++] = start + i * count / batches;
  }
  self->firsts[self->count] = examples;
}
