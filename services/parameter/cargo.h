// What a donor and a loader must agree on: how arrays are numbered, cut and checked.
#ifndef SERVICES_PARAMETER_CARGO_H
#define SERVICES_PARAMETER_CARGO_H

#include "proto/peers.pb-c.h"
#include "services/parameter/snapshot.h"

// One block of a manifest, as in a DonateRequest.
typedef struct cargo_place {
  uint64_t part, array, block;
} cargo_place;

uint64_t cargo_checksum(cargo_place place, struct iovec bytes);

// The checksum of the response that has the manifest.
uint64_t cargo_seal(const PbDonateResponse *opening);

// One part of a manifest, in memory. Starts as {0}.
typedef struct cargo {
  snapshot content;
  stash_list leased;
  buffer **arrays;  // of both, once they are opened
  size_t array_count;
  cargo_place *blocks;  // all of those arrays'
  size_t block_count;
} cargo;

// Lists the arrays and their blocks. Stashes that have moved to the store are read back.
bool cargo_open(cargo *self, uint64_t part, status *error);

// Makes and opens room for a part. The caller clears `self`, also on failure.
bool cargo_allocate(cargo *self, const PbManifest *manifest, uint64_t part, status *error);

void cargo_clear(cargo *self);

// Empty if there is no such block.
struct iovec cargo_block(const cargo *self, cargo_place place);

// Equal for two whose arrays are. Never 0.
uint64_t cargo_digest(const cargo *self, pool *threads);

#endif
