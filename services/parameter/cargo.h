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

// One part of a manifest. Starts as {0}.
typedef struct cargo {
  snapshot content;
  stash_list leased;
  paged **arrays;  // of both, once they are opened
  size_t array_count;
  cargo_place *blocks;  // all of those arrays'
  size_t block_count;

  // A loader's, from cargo_allocate to cargo_finish.
  pthread_mutex_t lock;
  paging filling;
  char **addresses;  // by array
  atomic_bool has_failed;
  status failure;
} cargo;

// Lists the arrays and their blocks.
void cargo_open(cargo *self, uint64_t part);

// Makes and opens room for a part. The caller clears `self`, also on failure.
bool cargo_allocate(cargo *self, const PbManifest *manifest, uint64_t part, pager *room,
                    status *error);

void cargo_clear(cargo *self);

// Points `bytes` at a block, and returns a reference to the memory in which it lies.
buffer *cargo_read(const cargo *self, cargo_place place, struct iovec *bytes, status *error);

// Has `fill` write one of the blocks, and fails if that does. Several threads may do this at once.
// A failure of the store is kept for cargo_finish.
typedef bool cargo_filler(void *context, cargo_place place, struct iovec bytes, status *error);
bool cargo_write(cargo *self, cargo_place place, cargo_filler *fill, void *context, status *error);

// Ends the writing. Its content can then be used.
bool cargo_finish(cargo *self, status *error);

// Equal for two whose arrays are. 0 on failure, and only then.
uint64_t cargo_digest(const cargo *self, pool *threads, status *error);

#endif
