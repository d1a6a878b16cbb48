// A writer's own count of its pushes, from which its requests get their numbers. It is pure.
#ifndef SERVICES_CLIENT_LIBRARY_LEDGER_H
#define SERVICES_CLIENT_LIBRARY_LEDGER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ledger_entry {
  bool is_step, has_gradient;
  uint64_t step, sequence, request_id;
  uint64_t based_on;
} ledger_entry;

// Starts as {0}.
typedef struct ledger {
  uint64_t applied;    // the last step known to be applied, in this writer's numbering
  ledger_entry *open;  // for each later step that it has pushed to, the last push
  size_t open_count;
} ledger;

// Numbers a request for `step`, or for the next one if that is 0. The request is based on what the
// step's first push was, or else on `pulled_version`.
ledger_entry ledger_next(const ledger *self, uint64_t step, uint64_t pulled_version);

// For a request that has counted.
void ledger_record(ledger *self, const ledger_entry *entry);

// Closes the steps up to this one.
void ledger_advance(ledger *self, uint64_t applied);

void ledger_clear(ledger *self);

#endif
