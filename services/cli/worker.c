#include "services/base/memory.h"
#include "services/cli/fit.h"
#include "services/cli/python.h"
#include "services/cli/rank.h"
#include "services/parameter/service.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/job/job_sources.h"
#include "services/worker/links/routes.h"
#include "services/worker/native/native_tasks.h"
#include "services/worker/serving/native_stage.h"

static outcome become_python(const arguments *given, status *error) {
  python_become_worker(given->all, error);
  return OUTCOME_FAILED;
}

static outcome serve_native(rank *self, status *error) {
  service *own = NULL;
  if (self->store) {
    own = service_start(&(service_options){self->store, "127.0.0.1:0"}, error);
    if (!own) return OUTCOME_FAILED;
    memory_append(self->plan.services, self->plan.service_count) = service_address(own);
  }
  job_keep_revision(&self->plan);
  serving_schema schema;
  workload *stage = native_stage_open(&self->plan, &schema);
  outcome result = rank_serve(self, stage, &schema, error);
  stage->table->destroy(stage);
  status later;
  if (own && !service_stop(own, result == OUTCOME_DONE ? error : &later)) return OUTCOME_FAILED;
  return result;
}

static outcome run_native(rank *self, status *error) {
  routes_prepare_process(self->options.host);
  if (!rank_show_metrics(self, error)) return OUTCOME_FAILED;
  if (self->settings.serves) return serve_native(self, error);
  // `train`, whose workers are private, has described the data and checked the needs already.
  bool describes = self->options.rank == 0 && !self->settings.is_private;
  workload *native = native_tasks_open(&self->plan, NULL, describes, error);
  if (!native) return OUTCOME_WRONG_USAGE;
  outcome result = OUTCOME_WRONG_USAGE;
  if (self->settings.is_private || self->plan.tasks.count ||
      fit_check_rank(&self->plan, self->options.rank, error)) {
    job_keep_revision(&self->plan);
    result = rank_run(self, native, error);
  }
  native->table->destroy(native);
  return result;
}

static outcome work(const arguments *given, status *error) {
  rank self = {0};
  outcome result = OUTCOME_WRONG_USAGE;
  if (rank_read(given, &self, error) && rank_check_services(&self, error) &&
      rank_place(&self, error)) {
    result = self.plan.torch.task ? become_python(given, error) : run_native(&self, error);
  }
  rank_clear(&self);
  return result;
}

static const command_example examples[] = {
    {"The first of two stages", "job.yaml services=127.0.0.1:7070 --rank 0 &"},
    {"The second", "job.yaml services=127.0.0.1:7070 --rank 1"},
    {"A module that other programs call and train", "examples/serving/expert.yaml --serve"},
    {NULL},
};

const command worker_command = {
    .name = "worker",
    .usage = RANK_USAGE,
    .summary = "runs one stage of a job",
    .details =
        "Runs one stage of a job against the job's `services`, from its last commit on. SIGINT or "
        "SIGTERM makes the job commit and this rank end. The other ranks wait for one that has "
        "ended or died, and for the services, and go on when they are back. With --serve it "
        "prints 'listening on HOST:PORT' and answers calls until such a signal; see "
        "docs/serving.md.",
    .options = rank_options,
    .settings = job_keys,
    .examples = examples,
    .run = work,
};
