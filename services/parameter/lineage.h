// Which copies a store descends from. A replica or a mirror gives up a commit or a component only
// for a store that once had it, so one that comes back empty or from a backup cannot harm them.
//
// Each start begins an epoch with a random number, and a record's origin is its id with the epoch
// in which it was written. A backup gives the ids that it lacks to other epochs.
#ifndef SERVICES_PARAMETER_LINEAGE_H
#define SERVICES_PARAMETER_LINEAGE_H

#include <pthread.h>

#include "proto/record.pb-c.h"
#include "storage/store.h"

typedef struct origin {
  uint64_t epoch;  // 0 for none
  record_id id;
} origin;

origin origin_from_message(const PbOrigin *message);  // accepts NULL
PbOrigin origin_to_message(origin self);

static inline bool origin_equal(origin a, origin b) { return a.epoch == b.epoch && a.id == b.id; }

// The caller sets `disk`, and the rest starts as 0. Threads may share it.
typedef struct lineage {
  store *disk;
  pthread_mutex_t lock;
  origin *epochs;  // each with the id of the record that began it
  size_t epoch_count;
  uint64_t epoch;  // this start's, once it has begun
  struct heritage *heritages;
  size_t heritage_count;
  record_id followed;  // the record that says that there is a replica, or 0
} lineage;

// Whether a record is one of those that this file keeps, and no component's.
bool lineage_owns(const PbRecord *record);

// A store that has never been copied has no epochs, and gets none here.
bool lineage_load(lineage *self, status *error);
void lineage_clear(lineage *self);

// Makes sure that this start has its epoch, which lineage_name needs.
bool lineage_begin(lineage *self, status *error);

origin lineage_name(lineage *self, record_id id);

// Whether this store wrote that record.
bool lineage_has_written(lineage *self, origin record);

// Whether it has, or has loaded the component from a copy that had the record.
bool lineage_covers(lineage *self, const char *component, origin record);

// Notes that a component was loaded from a copy whose newest record was this one.
bool lineage_inherit(lineage *self, const char *component, origin newest, status *error);

// Whether a replica is expected, also while none is connected.
bool lineage_is_followed(lineage *self);
bool lineage_set_followed(lineage *self, bool is_followed, status *error);

#endif
