// Turns a predictor into numbers for the elementwise loop.
#ifndef KERNELS_UPDATE_FORECAST_H
#define KERNELS_UPDATE_FORECAST_H

#include "kernels/update/plan.h"

// The state of one tensor that a prediction starts from.
typedef struct forecast_origin {
  const update_plan *plan;
  size_t tensor;
  update_counters counters;
  uint64_t version;
  bool pending;  // whether it has a pending gradient
} forecast_origin;

// Counts one more step at `rate`, and returns its rule.
step_rule forecast_advance(const group *owner, update_counters *counters, double rate);

// The rate of the step after `steps` more.
double forecast_rate(const forecast_origin *origin, int steps);

// The forecast points into `room` [forecast_room(output)]. Optimizers that step whole tensors have
// none for msnag.
forecast forecast_make(const forecast_origin *origin, const update_output *output, step_rule *room);

static inline int forecast_room(const update_output *output) {
  return output->predictor == PREDICT_MSNAG ? output->ahead : 0;
}

#endif
