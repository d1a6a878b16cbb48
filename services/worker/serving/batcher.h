// Which waiting requests make the next batch. It has no clock, lock or I/O.
#ifndef SERVICES_WORKER_SERVING_BATCHER_H
#define SERVICES_WORKER_SERVING_BATCHER_H

#include <stddef.h>
#include <stdint.h>

typedef struct batcher_rule {
  int64_t least_rows, most_rows;
  double wait_seconds;  // after which a request goes in a batch that is smaller than the least
} batcher_rule;

typedef struct batcher_item {
  uint64_t group;  // only those of one group can share a batch
  int64_t rows;    // at most the rule's most
  double arrived_at;
} batcher_item;

typedef struct batcher_choice {
  size_t count;
  double due_at;  // if `count` is 0: when a batch is due with no further arrival, or INFINITY
} batcher_choice;

// `items` are in the order of their arrival. A batch is the oldest items of one group, and of the
// groups that have one ready, that with the oldest item goes first. Its positions go to `chosen`.
batcher_choice batcher_choose(const batcher_rule *rule, const batcher_item *items, size_t count,
                              double now, size_t *chosen);

#endif
