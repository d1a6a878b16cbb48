#include "services/worker/job/job_rules.h"

#include <math.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/base/pool.h"

schedule job_schedule(const job *self) {
  return (schedule){.kind = self->schedule,
                    .stages = (int)self->stages,
                    .step_every = self->step_every,
                    .lag = self->lag,
                    .steps = self->steps,
                    .end_step = self->steps,
                    .eval_every = self->eval_every,
                    .predict = self->predict != JOB_PREDICT_NONE,
                    .stash = self->stash,
                    .nag = self->nag,
                    .look_ahead = self->look_ahead,
                    .max_in_flight = self->max_depth + 1,
                    .flush_first = self->flush_first,
                    .flush_every = self->flush_every};
}

int64_t job_delay(const job *self, const model_component *component) {
  schedule plan = job_schedule(self);
  return schedule_delay(&plan, job_clips_globally(self) ? 0 : component->users[0]);
}

bool job_recomputes(const job *self, int stage) {
  schedule plan = job_schedule(self);
  return schedule_recomputes(&plan, stage) || (self->recompute && schedule_slots(&plan, stage) > 1);
}

int job_module_slots(const job *self, int stage) {
  schedule plan = job_schedule(self);
  return job_recomputes(self, stage) ? 1 : schedule_slots(&plan, stage);
}

int job_devices(const job *self) {
  if (!self->placement) return (int)self->stages;
  json_int_t highest = 0;
  for (size_t i = 0; i < json_array_size(self->placement); i++) {
    json_int_t number = json_integer_value(json_array_get(self->placement, i));
    if (number > highest) highest = number;
  }
  return (int)highest + 1;
}

int job_device_of(const job *self, int rank) {
  if (!self->placement) return rank;
  const json_t *number = json_array_get(self->placement, (size_t)(rank % self->stages));
  return rank / (int)self->stages * job_devices(self) + (int)json_integer_value(number);
}

// Stages that are placed on one device take turns with its processors. Where whole pipelines share
// a machine, a stage that no cut can relieve, as with a large vocabulary, gets more of them.
int job_threads(const job *self, int64_t sharers, double cost) {
  if (self->threads) return (int)self->threads;
  int64_t share = pool_processors() / sharers;
  if (!self->placement && sharers % self->stages == 0) share = lround((double)share * cost);
  return (int)MAXIMUM(share, 1);
}

json_t *job_optimizer(const job *self, const layout *tensors,
                      bool (*is_hidden_matrix)(const void *context, const layout_tensor *tensor),
                      const void *context) {
  json_t *optimizer = json_deep_copy(self->optimizer);
  const char *type = json_string_value(json_object_get(optimizer, "type"));
  if (!type || strcmp(type, "muon") != 0) return optimizer;
  json_t *others = json_array();
  for (const layout_tensor *each = tensors->tensors; each < tensors->tensors + tensors->count;
       each++) {
    if (!is_hidden_matrix(context, each)) json_array_append_new(others, json_string(each->name));
  }
  json_object_set_new(optimizer, "groups",
                      json_pack("[{ssso}]", "type", "adamw", "tensors", others));
  if (!keys_lookup(optimizer, "adjust_lr_fn"))
    json_object_set_new(optimizer, "adjust_lr_fn", json_string("match_rms_adamw"));
  return optimizer;
}
