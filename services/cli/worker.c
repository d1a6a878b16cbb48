#include <stdlib.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/cli/rank.h"
#include "services/worker/data/helper.h"
#include "services/worker/job_keys.h"
#include "services/worker/job_sources.h"
#include "services/worker/native.h"

// The process keeps its id and its descriptors, so to `train` or a launcher it is the same worker.
static outcome become_python(const arguments *given, status *error) {
  // glibc would return large tensors to the system, and fault them in again for each micro-batch.
  setenv("MALLOC_MMAP_MAX_", "0", false);
  setenv("MALLOC_TRIM_THRESHOLD_", "4294967296", false);
  char *python = helper_find_python();
  char **words = NULL;
  size_t count = 0;
  // -P: no module is taken from the working directory, which holds the user's files.
  char *start[] = {python, "-P", "-m", "weighpoint.torch.pipeline"};
  for (size_t i = 0; i < ARRAY_LENGTH(start); i++) memory_append(words, count) = start[i];
  for (char **word = given->all; *word; word++) memory_append(words, count) = *word;
  memory_append(words, count) = NULL;
  execvp(python, words);
  status_set_errno(error,
                   "model.task needs Python with PyTorch and weighpoint (see $WEIGHPOINT_PYTHON), "
                   "but %s cannot be run",
                   python);
  free((void *)words);
  free(python);
  return OUTCOME_FAILED;
}

static outcome run_native(rank *self, status *error) {
  workload *native = native_open(&self->plan, NULL, error);
  if (!native) return OUTCOME_WRONG_USAGE;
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
