// A model as a row of layers, between which it can be cut, and what each costs for a micro-batch.
#ifndef SERVICES_WORKER_PLAN_PROFILE_H
#define SERVICES_WORKER_PLAN_PROFILE_H

#include "services/worker/device_choice.h"
#include "services/worker/plan/placement.h"

typedef struct profile_layer {
  char *name;
  layout tensors;  // the trainable ones; layers may share some
  double forward_seconds, backward_seconds;
  double frozen_bytes;
  double activation_bytes;  // kept from a forward to its backward
  double output_bytes;
} profile_layer;

// What a stage's module allocates, besides the weights and gradients that passes give it.
typedef struct module_size {
  double device_bytes, host_bytes;
} module_size;

typedef struct profile profile;

// Starts as {0}.
struct profile {
  const job *job;
  device_choice choice;
  profile_layer *layers;
  size_t layer_count;
  json_t *hidden_matrices;  // as keys
  placement present;        // the job's own cuts and devices
  int threads;              // with which the seconds hold on CPUs
  bool is_measured;         // otherwise the seconds come from counts of operations
  double process_bytes;     // of a worker that has no model
  // NULL if the layers' sizes tell all.
  module_size (*size_module)(const profile *self, const placement *chosen, int stage);
};

void profile_clear(profile *self);

// The components that these cuts give.
void profile_partition(const profile *self, const placement *chosen, model_partition *partition);

module_size profile_module_size(const profile *self, const placement *chosen, int stage);

// The job's optimizer on these tensors, which must outlive it.
struct update_plan *profile_optimizer(const profile *self, const layout *tensors, status *error);

// Times that optimizer's step on some of the tensors: the seconds for each parameter.
bool profile_time_step(const profile *self, double *seconds, status *error);

#endif
