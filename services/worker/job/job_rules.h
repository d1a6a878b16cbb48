// What follows from a job's keys for each of its stages and components.
#ifndef SERVICES_WORKER_JOB_JOB_RULES_H
#define SERVICES_WORKER_JOB_JOB_RULES_H

#include "services/worker/job/job.h"

static inline bool job_clips_globally(const job *self) {
  return self->clip == JOB_CLIP_GLOBAL && self->clip_norm > 0;
}

schedule job_schedule(const job *self);

// See schedule_delay.
int64_t job_delay(const job *self, const model_component *component);

// Whether the stage repeats each forward before its backward.
bool job_recomputes(const job *self, int stage);

// The passes whose activations a stage's module holds at once.
int job_module_slots(const job *self, int stage);

// By pipeline.placement, or else one for each stage: the devices of one replica, and a rank's
// among those of all replicas.
int job_devices(const job *self);
int job_device_of(const job *self, int rank);

// A worker's threads, where so many of those devices share this machine's processors. `cost` is its
// stage's arithmetic over the mean of all stages'.
int job_threads(const job *self, int64_t sharers, double cost);

// The optimizer of these tensors. Muon takes the hidden matrices, and leaves the rest to AdamW.
json_t *job_optimizer(const job *self, const layout *tensors,
                      bool (*is_hidden_matrix)(const void *context, const layout_tensor *tensor),
                      const void *context);

#endif
