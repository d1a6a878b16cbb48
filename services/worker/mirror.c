#include "services/worker/mirror.h"

#include <string.h>

bool mirror_create(mirror *self, device *owner, void *host, size_t size, const mirror *twin,
                   status *error) {
  *self = (mirror){.device = owner, .host = host, .array = host, .size = size};
  if (!owner || owner->uses_host_memory || !size) return true;
  mirror_pin(self, owner);
  self->owns_array = !twin;
  self->array = twin ? twin->array : owner->table->allocate(owner, size, error);
  return self->array != NULL;
}

void mirror_destroy(mirror *self) {
  if (self->owns_array) self->device->table->release(self->device, self->array);
  if (self->pinner) self->pinner->table->unpin(self->pinner, self->host);
  *self = (mirror){0};
}

void mirror_pin(mirror *self, device *gpu) {
  if (!gpu || self->pinner || !self->size) return;
  gpu->table->pin(gpu, self->host, self->size);
  self->pinner = gpu;
}

void mirror_zero(const mirror *self) {
  if (self->device && self->size) {
    self->device->table->zero(self->device, self->array, self->size);
  } else {
    memset(self->array, 0, self->size);
  }
}

static bool move(const mirror *self, void *to, const void *from, status *error) {
  return to == from || !self->size ||
         self->device->table->transfer(self->device, to, from, self->size, error);
}

bool mirror_upload(const mirror *self, status *error) {
  return move(self, self->array, self->host, error);
}

bool mirror_download(const mirror *self, status *error) {
  return move(self, self->host, self->array, error);
}
