// A mirror's folder, as docs/storage.md describes it. Each file is written once from start to end,
// and none is renamed or locked, which is all that a mounted bucket allows.
#ifndef SERVICES_PARAMETER_SHELF_H
#define SERVICES_PARAMETER_SHELF_H

#include "proto/replicas.pb-c.h"
#include "services/parameter/parcel.h"

// The caller sets the first two, and the rest starts as 0.
typedef struct shelf {
  const char *folder;
  pager *room;           // into which commits are fetched
  PbInventories *index;  // the newest that is whole
  uint64_t number;       // its; 0 if there is none
} shelf;

// Makes the folder if need be, and reads the index.
bool shelf_read(shelf *self, status *error);
void shelf_clear(shelf *self);

// Writes a commit's file, which counts once an index names it.
bool shelf_put(const shelf *self, const store_hold *commit, origin name, status *error);

// A copy's `fetch`, for a shelf.
bool shelf_fetch(void *self, const parcel_order *order, stored_record *result, status *error);

// Writes the next index, and then removes the files that only the last one named.
bool shelf_publish(shelf *self, const PbInventories *index, status *error);

// Removes all commits' files that the index does not name, and all other indexes.
void shelf_sweep(const shelf *self);

#endif
