#include "services/cli/python.h"
#include "services/cli/rank.h"
#include "services/worker/job_keys.h"
#include "services/worker/job_sources.h"
#include "services/worker/native.h"

static outcome become_python(const arguments *given, status *error) {
  python_become_worker(given->all, error);
  return OUTCOME_FAILED;
}

static outcome run_native(rank *self, status *error) {
  workload *native = native_open(&self->plan, NULL, error);
  if (!native) return OUTCOME_WRONG_USAGE;
  // `train`, whose workers are private, has said it already.
  if (self->options.rank == 0 && !self->settings.is_private) dataset_describe(native_data(native));
  job_keep_revision(&self->plan);
  outcome result = rank_run(self, native, error);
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

const command worker_command = {
    .name = "worker",
    .usage = RANK_USAGE,
    .summary = "runs one stage of a job",
    .details =
        "Runs one stage of a job against the job's `services`, from its last commit on. SIGINT or "
        "SIGTERM makes the job commit and this rank end. The other ranks wait for one that has "
        "ended or died, and for the services, and go on when they are back.",
    .options = rank_options,
    .settings = job_keys,
    .run = work,
};
