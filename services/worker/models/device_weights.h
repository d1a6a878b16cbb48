// Weights that never change, where a device can read them.
#ifndef SERVICES_WORKER_MODELS_DEVICE_WEIGHTS_H
#define SERVICES_WORKER_MODELS_DEVICE_WEIGHTS_H

#include "services/base/buffer.h"
#include "services/worker/models/model.h"

// Starts as {0}.
typedef struct device_weights {
  void *values;  // in the device's precision
  buffer *host;  // holds them, unless they are in the device's own memory
} device_weights;

// model_first_weights, for a device. Call device_weights_unload after a failure too.
bool device_weights_load(device_weights *self, const model_config *config, const layout *tensors,
                         device *on, bool stay_on_host, status *error);
void device_weights_unload(device_weights *self, device *on);

#endif
