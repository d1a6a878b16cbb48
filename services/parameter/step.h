// The Step call: waiting for its pushes, and applying them exactly once.
#ifndef SERVICES_PARAMETER_STEP_H
#define SERVICES_PARAMETER_STEP_H

#include "services/parameter/pull.h"
#include "services/parameter/push.h"

typedef struct step_call {
  const PbStepRequest *request;
  writer from;
  const gradient *carried;  // or NULL
  step_answer answer;
  weights weights;  // if the request asks for them; the caller clears it, also on failure
} step_call;

bool step_run(component *self, step_call *call, status *error);

#endif
