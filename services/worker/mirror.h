// An array that the host and the device take turns to use. A device that uses the host's memory
// needs no copy of its own, and then these do nothing.
#ifndef SERVICES_WORKER_MIRROR_H
#define SERVICES_WORKER_MIRROR_H

#include "kernels/device.h"

// Starts as {0}.
typedef struct mirror {
  device *device;
  void *array;  // NULL where the host's serves
  size_t size;
} mirror;

static inline bool mirror_create(mirror *self, device *owner, size_t size, status *error) {
  *self = (mirror){.device = owner, .size = size};
  if (owner->uses_host_memory || size == 0) return true;
  self->array = owner->table->allocate(owner, size, error);
  return self->array != NULL;
}

static inline void mirror_destroy(mirror *self) {
  if (self->array) self->device->table->release(self->device, self->array);
  self->array = NULL;
}

// The device's array that stands for `host`.
static inline void *mirror_of(const mirror *self, void *host) {
  return self->array ? self->array : host;
}

// The same, with the host's content.
static inline void *mirror_upload(const mirror *self, void *host) {
  if (self->array) self->device->table->upload(self->device, self->array, host, self->size);
  return mirror_of(self, host);
}

static inline bool mirror_download(const mirror *self, void *host, status *error) {
  if (!self->array) return true;
  self->device->table->download(self->device, host, self->array, self->size);
  return self->device->table->finish(self->device, error);
}

#endif
