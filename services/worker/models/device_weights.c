#include "services/worker/models/device_weights.h"

bool device_weights_load(device_weights *self, const model_config *config, const layout *tensors,
                         device *on, bool stay_on_host, status *error) {
  buffer *host = buffer_create((size_t)tensors->elements * dtype_size(on->precision), error);
  if (!host || !model_first_weights(config, tensors, on->precision, host->data, error)) {
    buffer_release(host);
    return false;
  }
  if (stay_on_host || on->uses_host_memory) {
    *self = (device_weights){host->data, host};
    if (!on->uses_host_memory) on->table->pin(on, host->data, host->size);
    return true;
  }
  self->values = on->table->allocate(on, host->size, error);
  if (self->values) on->table->upload(on, self->values, host->data, host->size);
  buffer_release(host);
  return self->values != NULL;
}

void device_weights_unload(device_weights *self, device *on) {
  if (self->values && !self->host) on->table->release(on, self->values);
  if (self->host && !on->uses_host_memory) on->table->unpin(on, self->values);
  buffer_release(self->host);
}
