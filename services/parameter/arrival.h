// A loaded component on its way into the store. Its earlier commits are written one by one behind a
// marker, which says that they do not count yet. The write of its present state removes the marker.
#ifndef SERVICES_PARAMETER_ARRIVAL_H
#define SERVICES_PARAMETER_ARRIVAL_H

#include "services/parameter/cargo.h"
#include "services/parameter/catalog.h"

// The caller sets the first four, and the rest starts as 0.
typedef struct arrival {
  catalog *components;
  const char *name;
  bool allow_older;
  const waiter *caller;

  uint64_t generation;  // of the marker and of `earlier`, and of nothing else
  record_id marker;
  history earlier;
} arrival;

bool arrival_add_commit(arrival *self, const snapshot *content, const PbCommitInfo *info,
                        status *error);

// Makes it durable and visible, in place of any component of that name.
bool arrival_complete(arrival *self, const cargo *present, const PbCommitInfo *info, status *error);

// Removes what was written, unless it was completed. It may then be used again.
void arrival_clear(arrival *self);

// Removes a marker, which may be 0, with the commits behind it. On failure they stay in `written`.
bool arrival_abandon(history *written, record_id marker, store *disk);

// For one that loads from a replica or a mirror, before it takes a generation. The copy's source
// may have begun others since, which its clients know and must not meet again.
void arrival_skip_generations(resources *shared, uint64_t copied);

// Removes what a crash left of arrivals. It precedes catalog_load.
bool arrival_recover(store *disk, status *error);

#endif
