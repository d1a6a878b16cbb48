// Rows of one example each, bucketed once: an epoch only puts the micro-batches in another order.
#ifndef SERVICES_WORKER_DATA_ROW_BUCKETS_H
#define SERVICES_WORKER_DATA_ROW_BUCKETS_H

#include "services/worker/data/dataset.h"
#include "services/worker/data/rows.h"

// Starts as {0}.
typedef struct row_buckets {
  const rows *rows;
  int64_t length;  // of the longest row that there may be
  buckets cut;     // its `order` has the rows' numbers
  int64_t padded_tokens;
  buffer *memory;
} row_buckets;

// With `rows` and `length` set. The rows arrive in the order that `key` stands for.
bool row_buckets_cut(row_buckets *self, const bucket_rule *rule, uint64_t key, status *error);
void row_buckets_clear(row_buckets *self);

// Its first row is a place in `cut.order`.
dataset_batch row_buckets_at(const row_buckets *self, int64_t index);

#endif
