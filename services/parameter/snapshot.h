// All that a commit holds, and its form as a record of the store.
#ifndef SERVICES_PARAMETER_SNAPSHOT_H
#define SERVICES_PARAMETER_SNAPSHOT_H

#include "proto/record.pb-c.h"
#include "services/parameter/stash.h"
#include "services/parameter/state.h"

typedef struct snapshot {
  state *state;
  stash_list stashes;  // declared ones
} snapshot;

void snapshot_clear(snapshot *self);

// The manifest of its commit, for rpc_free. NULL options make an automatic commit.
PbRecord *snapshot_manifest(const snapshot *self, const char *component, uint64_t generation,
                            const PbCommitOptions *options);

// Stores the manifest with the snapshot's arrays, or alone if `self` is NULL, and removes others.
bool snapshot_write(const snapshot *self, const PbRecord *manifest, store *disk,
                    const record_id *remove, size_t remove_count, record_id *id, status *error);

// The caller clears `result`, also on failure.
bool snapshot_read(pager *room, record_id id, const PbCommitRecord *commit, snapshot *result,
                   status *error);

// Adds `item` to the list, with one of any record's arrays as its content.
bool snapshot_read_stash(pager *room, record_id id, size_t array, const definition *shape,
                         stash item, stash_list *list, status *error);

#endif
