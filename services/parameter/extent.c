#include "services/parameter/extent.h"

#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"

extent *extent_open(store *disk, record_id id, status *error) {
  store_hold *hold = store_hold_take(disk, id, error);
  if (!hold) return NULL;
  extent *self = memory_new(extent, 1);
  *self = (extent){1, hold, disk};
  return self;
}

static void remove_record(store *disk, record_id id) {
  status error;
  if (store_write(disk, NULL, &id, 1, NULL, &error)) return;
  log_warning("a temporary record stays on the disk until the next start: %s", error.message);
}

extent *extent_write(store *disk, const store_bytes *arrays, size_t count, status *error) {
  store_record record = {.arrays = arrays, .array_count = count, .temporary = true};
  record_id id;
  if (!store_write(disk, &record, NULL, 0, &id, error)) return NULL;
  extent *self = extent_open(disk, id, error);
  if (self) {
    self->temporary = id;
  } else {
    remove_record(disk, id);
  }
  return self;
}

extent *extent_retain(extent *self) {
  self->references++;
  return self;
}

void extent_release(extent *self) {
  if (!self || --self->references) return;
  store_hold_release(self->hold);
  if (self->temporary) remove_record(self->disk, self->temporary);
  free(self);
}
