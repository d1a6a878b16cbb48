// Makes a component a copy of another service's, from the records of its inventory.
//
// New commits are written behind a marker, which says that they do not count yet. One write then
// removes the marker and names the current commit, so a crash leaves the copy as it was or as it
// should be. Only one thread may change a component that is a copy.
#ifndef SERVICES_PARAMETER_COPY_H
#define SERVICES_PARAMETER_COPY_H

#include "services/parameter/inventory.h"
#include "services/parameter/parcel.h"

// The caller sets the first four, and the rest starts as 0.
typedef struct copier {
  catalog *components;
  // Ends as parcel_store does. STATUS_NOT_FOUND if the source no longer has the record.
  bool (*fetch)(void *source, const parcel_order *order, stored_record *result, status *error);
  void *source;
  uint64_t epoch;  // of a source that is running

  record_id marker;
  history fetched;
} copier;

// Adds the commits and steps that are missing, and goes to the current commit. Kept commits that
// the inventory lacks stay. After STATUS_NOT_FOUND, call it again with a newer inventory of the
// same component: what has come is not fetched twice.
bool copy_update(copier *self, const PbInventory *wanted, status *error);

// Removes what was fetched in vain. Until it succeeds, nothing else may be copied: a restart would
// take that for unfinished too.
bool copy_abandon(copier *self);

// Removes the commits that the inventory lacks, or with none the component.
bool copy_release(catalog *components, const PbInventory *wanted, status *error);

// Removes what a crash left behind markers. It precedes catalog_load.
bool copy_recover(store *disk, status *error);

#endif
