// What the log says of a job's tasks.
#ifndef SERVICES_WORKER_RECORDS_MIX_H
#define SERVICES_WORKER_RECORDS_MIX_H

#include <jansson.h>

#include "services/worker/sampler.h"

// Starts as {0}.
typedef struct mix {
  json_t *figures;  // "loss/TASK" for each task of the latest step
  char *summary;    // each task's share of the turns so far, and its latest loss
  double *losses;   // by task; NAN until it has had a turn here
} mix;

// `losses` are by rank, for the sampler's step.
void mix_record(mix *self, const sampler *place, const double *losses);
void mix_clear(mix *self);

#endif
