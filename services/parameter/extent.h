// A record of the store in which pieces of paged arrays lie, for as long as any of them does.
#ifndef SERVICES_PARAMETER_EXTENT_H
#define SERVICES_PARAMETER_EXTENT_H

#include <stdatomic.h>

#include "storage/store.h"

typedef struct extent {
  atomic_int references;
  store_hold *hold;
  store *disk;
  record_id temporary;  // which the last release removes; or 0
} extent;

// Of a record that is someone else's to remove.
extent *extent_open(store *disk, record_id id, status *error);

// Of a new, temporary record with these arrays.
extent *extent_write(store *disk, const store_bytes *arrays, size_t count, status *error);

extent *extent_retain(extent *self);
void extent_release(extent *self);  // accepts NULL

#endif
