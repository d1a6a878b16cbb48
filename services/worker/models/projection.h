// Linear parts that read one input and fill one output side by side, with their adapters.
#ifndef SERVICES_WORKER_MODELS_PROJECTION_H
#define SERVICES_WORKER_MODELS_PROJECTION_H

#include "services/worker/models/run.h"

typedef struct projection {
  model_part first, last;
  const void *input;
  const void *residual;  // only for a single part
  void *output;          // if it is NULL, forward only makes what backward reads
  const void *d_output;
  void *d_input;  // it is left alone if nothing below is trained
} projection;

void projection_forward(const run *self, const projection *work);
void projection_backward(const run *self, const projection *work);

#endif
