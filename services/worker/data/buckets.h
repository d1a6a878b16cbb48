// Look-ahead bucketing: micro-batches of examples of like length, under a budget of tokens. Pure.
#ifndef SERVICES_WORKER_DATA_BUCKETS_H
#define SERVICES_WORKER_DATA_BUCKETS_H

#include <stdint.h>

typedef struct bucket_rule {
  int64_t tokens;      // the most that a padded micro-batch may have; 0 for no bucketing
  int64_t batches;     // that a window of examples is cut into
  int64_t look_ahead;  // the most examples in a window
} bucket_rule;

// Micro-batch b has the examples order[firsts[b]] to order[firsts[b + 1] - 1], shortest first.
typedef struct buckets {
  int64_t *order;   // [examples]
  int64_t *firsts;  // [examples + 1]
  int64_t count;
} buckets;

// Fills the caller's arrays. The examples arrive in the order of `lengths`, none of which may be
// more than the rule's tokens.
void buckets_cut(buckets *self, const bucket_rule *rule, const int64_t *lengths, int64_t examples);

#endif
