// A whole model on one device, which gives the odds of the token after a sequence.
#ifndef SERVICES_WORKER_MODELS_PREDICTOR_H
#define SERVICES_WORKER_MODELS_PREDICTOR_H

#include "services/worker/models/model.h"

typedef struct predictor predictor;

// Loads the config's first weights. The device and what the config borrows must outlive it.
predictor *predictor_open(const model_config *config, device *on, status *error);
void predictor_close(predictor *self);  // accepts NULL

// The logits [vocabulary] after `count` tokens, at least 1; valid until the next call, or NULL.
// Keys and values are kept, so only the tokens from the first that differs from the last call's
// cost anything. A sequence that outgrows the context is cut to its last half context.
const float *predictor_logits(predictor *self, const int32_t *tokens, size_t count, status *error);

#endif
