// The choice of a token from its logits.
#ifndef SERVICES_WORKER_MODELS_SAMPLING_H
#define SERVICES_WORKER_MODELS_SAMPLING_H

#include <stdint.h>

#include "services/base/status.h"

// They apply in this order, as in `transformers`.
typedef struct sampling {
  double temperature;  // 0 always takes the likeliest token
  int64_t top_k;       // keeps so many of the likeliest; 0 for all
  double top_p;        // keeps the fewest whose odds add up to this; 1 for all
} sampling;

// `uniform` is in [0, 1). Refuses logits that are not finite.
bool sampling_draw(const sampling *self, const float *logits, int64_t count, double uniform,
                   int32_t *token, status *error);

#endif
