// The angles of rotary positions (Su et al., 2021).
#ifndef SERVICES_WORKER_MODELS_ROTARY_H
#define SERVICES_WORKER_MODELS_ROTARY_H

#include "services/worker/models/model.h"

// Fills the device's `table`, as rotary_args takes it, for `count` positions from `first` on.
void rotary_upload(const model_config *config, device *on, float *table, int64_t first,
                   int64_t count);

#endif
