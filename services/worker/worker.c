#include "services/worker/worker.h"

#include <inttypes.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/commits.h"
#include "services/worker/resume.h"
#include "services/worker/stage.h"
#include "services/worker/states.h"

typedef struct worker {
  const worker_options *options;
  const job *job;
  bool is_writer;  // of the run's folder
  int gpu;         // -1 for the CPU
  crew crew;
  team team;
  json_t *identity;
  links *links;
  resume_point start;
  device *device;
  module *module;
  journal journal;
} worker;

static bool choose_device(worker *self, status *error) {
  status why = {0};
  int gpus = self->job->device == JOB_DEVICE_CPU ? 0 : cuda_device_count(&why);
  if (!gpus && self->job->device == JOB_DEVICE_CUDA) {
    return status_fail(error, why.code, "device is cuda, but %s", why.message);
  }
  self->gpu = gpus ? self->options->local_rank % gpus : -1;
  bool is_bf16 = self->job->precision == JOB_PRECISION_AUTO ? gpus || cpu_has_bf16()
                                                            : self->job->precision == JOB_BF16;
  self->team.precision = is_bf16 ? DTYPE_BF16 : DTYPE_FP32;
  return true;
}

static bool meet(worker *self, status *error) {
  const job *settings = self->job;
  if (!choose_device(self, error)) return false;
  self->identity = job_identity(settings, self->team.work->identity);
  self->links = links_open(&self->crew, self->options->host, self->options->link_credentials,
                           self->team.stage, (int)settings->stages, error);
  if (!self->links) return false;
  PbJoinResponse *met = team_join(&self->team, links_address(self->links), self->identity,
                                  self->options->stop, error);
  int64_t first_rank = self->team.replica * settings->stages;
  bool ok = met && links_connect(self->links, met->generation, met->addresses + first_rank, error);
  rpc_free(met);
  return ok;
}

static bool open_module(worker *self, status *error) {
  const job *settings = self->job;
  int share = MAXIMUM(pool_processors() / self->options->local_ranks, 1);
  workload *work = self->team.work;
  workload_stage shape = {.stage = self->team.stage,
                          .slots = stage_module_slots(&self->team),
                          .precision = self->team.precision,
                          .gpu = self->gpu,
                          .threads = settings->threads ? (int)settings->threads : share};
  self->module = work->table->open_module(work, &shape, &self->device, error);
  return self->module && states_restore(&self->team, self->module, self->start.states, error);
}

static void announce(const worker *self) {
  const char *place = self->gpu < 0 ? "CPU" : "GPU";
  log_line("%.2fM parameters in %" PRId64 " stage%s, %s on %s",
           (double)model_partition_elements(&self->team.partition) / 1e6, self->job->stages,
           self->job->stages > 1 ? "s" : "", dtype_name(self->team.precision),
           self->device ? self->device->name : place);
  if (self->start.step) log_line("resuming from step %" PRId64, self->start.step);
}

static bool train(worker *self, int64_t *steps_done, status *error) {
  int64_t first = self->start.step * self->job->step_every;
  stage_options stage = {.team = &self->team,
                         .device = self->device,
                         .module = self->module,
                         .links = self->links,
                         .journal = &self->journal,
                         .start = {first, first, journal_evaluated(self->start.progress)},
                         .stop = self->options->stop};
  *steps_done = self->start.step;
  if (stage.start.evaluated == self->job->steps) {
    if (self->is_writer) log_line("all %" PRId64 " steps are done already", self->job->steps);
    return true;
  }
  if (self->is_writer) announce(self);
  if (!team_barrier(&self->team, "allocated", error)) return false;
  if (self->is_writer && !journal_open(&self->journal, self->job, self->start.progress, error))
    return false;
  char *metadata = NULL;
  json_t *states = NULL;
  bool ok = stage_run(&stage, steps_done, error) &&
            states_collect(&self->team, self->module, *steps_done, &states, error) &&
            journal_checkpoint(&self->journal, states, &metadata, error);
  json_decref(states);
  journal_close(&self->journal);
  ok = ok && commits_conclude(&self->team, *steps_done, metadata, error);
  free(metadata);
  return ok;
}

static bool final_weights(void *context, size_t component, float *values, status *error) {
  worker *self = context;
  return team_pull(&self->team.parts[component], self->job->steps, (PbView)PB_VIEW__INIT, values,
                   crew_limits(&self->crew), error);
}

static bool export_model(worker *self, status *error) {
  char *folder = memory_format("%s/model", self->job->out);
  resume_point end = {.step = self->job->steps};
  state_list states = {0};
  bool ok = resume_read(&self->team, &end, error) && states_decode(end.states, 0, &states, error);
  workload_result result = {final_weights, self, states.items};
  ok = ok && self->team.work->table->write_model(self->team.work, folder, &result, error);
  state_list_clear(&states);
  resume_point_clear(&end);
  free(folder);
  return ok;
}

bool worker_run(const worker_options *options, int64_t *steps_done, status *error) {
  worker self = {.options = options,
                 .job = options->job,
                 .is_writer = options->rank == options->job->stages - 1};
  team_init(&self.team, self.job, options->work, options->rank, options->credentials, &self.crew);
  bool ok = meet(&self, error) && resume_run(&self.team, self.identity, &self.start, error) &&
            open_module(&self, error) && train(&self, steps_done, error) &&
            links_finish(self.links, error) &&
            (!self.is_writer || *steps_done < self.job->steps || export_model(&self, error));
  if (!ok) crew_fail(&self.crew, error);

  links_destroy(self.links);
  if (self.module) self.module->table->destroy(self.module);
  resume_point_clear(&self.start);
  json_decref(self.identity);
  team_clear(&self.team);
  return ok;
}
