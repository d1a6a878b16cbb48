// Which weights a step's gap is taken from: for gap-aware steps, and now and then for statistics.
#ifndef SERVICES_WORKER_STAGE_GAP_H
#define SERVICES_WORKER_STAGE_GAP_H

#include "services/worker/team.h"

typedef struct gap_choice {
  PbView view;
  PbStashKey stash;
  bool is_known;  // it is measured, or the weights were the true ones
} gap_choice;

// Completes a request whose writer is set. It then points into `self`.
void gap_choose(gap_choice *self, const team *owner, const part *target, PbStepRequest *request);

// NaN if it is not known.
double gap_found(const gap_choice *self, const PbStepResponse *response);

#endif
