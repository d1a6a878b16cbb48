#include "services/worker/worker.h"

#include <inttypes.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/commits.h"
#include "services/worker/models/folder.h"
#include "services/worker/resume.h"
#include "services/worker/stage.h"

typedef struct worker {
  const worker_options *options;
  const job *job;
  bool is_last;
  int gpu;  // -1 for the CPU
  crew crew;
  team team;
  text *data;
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
  text_options source = {.path = settings->text,
                         .sequences = settings->micro_batch,
                         .length = settings->length,
                         .seed = (uint64_t)settings->seed};
  self->data = text_open(&source, error);
  if (!self->data || !choose_device(self, error)) return false;
  self->identity = job_identity(settings, text_checksum(self->data));
  self->links = links_open(&self->crew, self->options->host, self->options->link_credentials,
                           self->team.rank, (int)settings->stages, error);
  if (!self->links) return false;
  PbJoinResponse *met = team_join(&self->team, links_address(self->links), self->identity,
                                  self->options->stop, error);
  bool ok = met && links_connect(self->links, met->generation, met->addresses, error);
  rpc_free(met);
  return ok;
}

static bool open_module(worker *self, status *error) {
  const job *settings = self->job;
  int share = MAXIMUM(pool_processors() / self->options->local_ranks, 1);
  int threads = settings->threads ? (int)settings->threads : share;
  dtype precision = self->team.precision;
  self->device =
      self->gpu < 0 ? cpu_open(precision, threads, error) : cuda_open(precision, self->gpu, error);
  if (!self->device) return false;
  model_stage shape = {.device = self->device,
                       .stage = self->team.rank,
                       .stages = (int)settings->stages,
                       .slots = schedule_slots(&self->team.schedule, self->team.rank),
                       .sequences = settings->micro_batch,
                       .length = settings->length};
  self->module = model_create_module(&settings->model, &shape, error);
  return self->module != NULL;
}

static void announce(const worker *self) {
  int64_t parameters = 0;
  for (size_t i = 0; i < self->team.partition.count; i++) {
    parameters += self->team.parts[i].model->tensors.elements;
  }
  log_line("%.2fM parameters in %" PRId64 " stage%s, %s on %s", (double)parameters / 1e6,
           self->job->stages, self->job->stages > 1 ? "s" : "", dtype_name(self->team.precision),
           self->device->name);
  if (self->start.step) log_line("resuming from step %" PRId64, self->start.step);
}

static bool train(worker *self, int64_t *steps_done, status *error) {
  int64_t first = self->start.step * self->job->step_every;
  stage_options stage = {.team = &self->team,
                         .device = self->device,
                         .module = self->module,
                         .links = self->links,
                         .data = self->data,
                         .journal = &self->journal,
                         .start = {first, first, journal_evaluated(self->start.progress)},
                         .stop = self->options->stop};
  *steps_done = self->start.step;
  if (stage.start.evaluated == self->job->steps) {
    if (self->is_last) log_line("all %" PRId64 " steps are done already", self->job->steps);
    return true;
  }
  if (self->is_last) announce(self);
  if (!team_barrier(&self->team, "allocated", error)) return false;
  if (self->is_last && !journal_open(&self->journal, self->job, self->start.progress, error))
    return false;
  char *metadata = NULL;
  bool ok =
      stage_run(&stage, steps_done, error) && journal_checkpoint(&self->journal, &metadata, error);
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
  bool ok =
      folder_write(folder, &self->job->model, &self->team.partition, final_weights, self, error);
  free(folder);
  return ok;
}

bool worker_run(const worker_options *options, int64_t *steps_done, status *error) {
  worker self = {.options = options,
                 .job = options->job,
                 .is_last = options->rank == options->job->stages - 1};
  team_init(&self.team, self.job, options->rank, options->credentials, &self.crew);
  bool ok = meet(&self, error) && resume_run(&self.team, self.identity, &self.start, error) &&
            open_module(&self, error) && train(&self, steps_done, error) &&
            links_finish(self.links, error) &&
            (!self.is_last || *steps_done < self.job->steps || export_model(&self, error));
  if (!ok) crew_fail(&self.crew, error);

  links_destroy(self.links);
  if (self.module) self.module->table->destroy(self.module);
  if (self.device) self.device->table->destroy(self.device);
  json_decref(self.start.progress);
  json_decref(self.identity);
  text_close(self.data);
  team_clear(&self.team);
  return ok;
}
