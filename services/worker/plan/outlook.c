#include "services/worker/plan/outlook.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/job/job_rules.h"

outlook outlook_of_job(const profile *model) {
  const job *settings = model->job;
  outlook self = {model, model->present};
  for (int stage = 0; stage < self.chosen.stages; stage++) {
    double cost =
        settings->torch.task ? 1 : model_relative_cost(&settings->model, self.chosen.stages, stage);
    self.threads[stage] = job_threads(settings, job_devices(settings) * settings->replicas, cost);
  }
  return self;
}

static double estimate_bytes(const void *model, int stage, size_t first, size_t end) {
  return needs_estimate_gpu(model, stage, first, end);
}

outlook outlook_of_best(const profile *model, int devices, const machine_room *room) {
  double *costs = memory_new(double, model->layer_count);
  for (size_t i = 0; i < model->layer_count; i++)
    costs[i] = model->layers[i].forward_seconds + model->layers[i].backward_seconds;
  placement_problem problem = {costs, model->layer_count, model->present.stages, devices};
  if (model->choice.gpu >= 0 && !model->job->streams) {
    problem.bytes = estimate_bytes;
    problem.context = model;
    problem.room = 0.9 * room->gpu;
  }
  outlook self = {model, placement_find(&problem)};
  free(costs);
  for (int stage = 0; stage < self.chosen.stages; stage++)
    self.threads[stage] = job_threads(model->job, devices * model->job->replicas, 1);
  return self;
}

// On CPUs, a stage is taken to be as fast as it has threads.
static timeline_stage time_stage(const outlook *self, int stage) {
  const profile *model = self->model;
  double scale = model->choice.gpu < 0 ? (double)model->threads / self->threads[stage] : 1;
  timeline_stage sum = {self->chosen.device_of[stage]};
  for (size_t i = self->chosen.first_layers[stage]; i < self->chosen.first_layers[stage + 1]; i++) {
    sum.forward_seconds += scale * model->layers[i].forward_seconds;
    sum.backward_seconds += scale * model->layers[i].backward_seconds;
  }
  if (job_recomputes(model->job, stage)) sum.backward_seconds += sum.forward_seconds;
  return sum;
}

bool outlook_work_out(outlook *self, double parameter_seconds, status *error) {
  const job *settings = self->model->job;
  for (int stage = 0; stage < self->chosen.stages; stage++)
    self->stages[stage] = time_stage(self, stage);
  profile_partition(self->model, &self->chosen, &self->partition);
  self->components = memory_new(timeline_component, self->partition.count);
  for (size_t i = 0; i < self->partition.count; i++) {
    const model_component *each = &self->partition.components[i];
    self->components[i] = (timeline_component){each, job_delay(settings, each),
                                               parameter_seconds * (double)each->tensors.elements};
  }
  self->problem = (timeline_problem){job_schedule(settings), self->stages, self->components,
                                     self->partition.count, job_clips_globally(settings)};
  self->run = timeline_simulate(&self->problem);
  return needs_reckon(self->model, &self->chosen, &self->needs, error);
}

void outlook_clear(outlook *self) {
  free(self->run.events);
  free(self->components);
  model_partition_clear(&self->partition);
}

double outlook_step_seconds(const outlook *self) {
  return (self->run.until - self->run.from) * (double)self->model->job->step_every /
         (double)self->run.micro_batches;
}

double outlook_fullest_gpu(const outlook *self) {
  double loads[PARTITION_MAX_STAGES] = {0};
  double most = 0;
  for (int stage = 0; stage < self->chosen.stages; stage++)
    most = fmax(most, loads[self->chosen.device_of[stage]] += self->needs.stages[stage].gpu);
  return most;
}
