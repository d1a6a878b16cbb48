// An array that the host and the device take turns to use. A device that uses the host's memory
// needs no copy of its own, and then moving it costs nothing.
#ifndef SERVICES_WORKER_MIRROR_H
#define SERVICES_WORKER_MIRROR_H

#include "kernels/device.h"

// Starts as {0}.
typedef struct mirror {
  device *device;
  void *host;
  void *array;  // the device's
  size_t size;
  bool owns_array;
  device *pinner;  // for which `host` is pinned, or NULL
} mirror;

// `host` stays the caller's. With a `twin`, the two take turns with one array on the device.
// An `owner` that is NULL stands for the host.
bool mirror_create(mirror *self, device *owner, void *host, size_t size, const mirror *twin,
                   status *error);
void mirror_destroy(mirror *self);

// Pins one that stays in the host's memory, for a GPU that copies parts of it. Accepts a NULL
// `gpu`.
void mirror_pin(mirror *self, device *gpu);

// Queued on the device.
void mirror_zero(const mirror *self);

// Any thread may call these, while the device computes on other arrays.
bool mirror_upload(const mirror *self, status *error);
bool mirror_download(const mirror *self, status *error);

#endif
