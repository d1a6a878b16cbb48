// Records that stay readable after their removal. Removing a bulk record deletes its header and
// then its files, so a hold copies the first and puts off the second. A small record is copied
// whole, unless it is temporary.
#ifndef STORAGE_HOLD_H
#define STORAGE_HOLD_H

#include <pthread.h>

#include "storage/records.h"

// The caller sets `source`, and the rest starts as 0.
typedef struct hold_list {
  database *source;
  pthread_mutex_t lock;
  store_hold *first;
} hold_list;

store_hold *hold_list_take(hold_list *self, record_id id, status *error);

// Deletes a removed record's files, now or when its last hold ends. The next recovery deletes what
// stays behind.
void hold_list_unlink(hold_list *self, record_id id);

// Deletes the bulk files of the records in [first, end) that are not held.
bool hold_list_sweep(hold_list *self, record_id first, record_id end, status *error);

#endif
