// The file that marks a folder as a store, gives its format, and keeps a second process out.
//
// It also holds a lower bound on the number of writes that were synced. RocksDB cannot tell a
// damaged log from one that a crash cut short, and would quietly go back to an older state.
#ifndef STORAGE_CLAIM_H
#define STORAGE_CLAIM_H

#include <stdint.h>

#include "services/base/status.h"

typedef struct claim {
  int descriptor;  // -1 if not held
  uint64_t synced_writes;
} claim;

bool claim_exists(const char *folder);

// Creates the folder and the file if need be. Changes nothing in a folder that it refuses.
bool claim_take(claim *self, const char *folder, status *error);

// Raises the bound, without a sync: one that lags is still true.
void claim_advance(claim *self, uint64_t synced_writes);

void claim_release(claim *self);

#endif
