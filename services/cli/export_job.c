#include "services/cli/export_job.h"

#include <inttypes.h>

#include "services/base/log.h"
#include "services/cli/export_commits.h"
#include "services/cli/export_native.h"
#include "services/cli/export_task.h"
#include "services/cli/export_torch.h"
#include "services/worker/recovery/survey.h"

// For a job that releases a commit between the hold on its weights and the look at its buffers.
enum { MOST_TRIES = 100 };

// A commit, with all that an export takes from it.
typedef struct opened {
  reading weights;
  json_t *origin;
  const json_t *identity;  // within it
  bool is_torch;
  state_list states;
} opened;

static void close_commit(opened *self) {
  reading_close(&self->weights);
  json_decref(self->origin);
  state_list_clear(&self->states);
  *self = (opened){0};
}

static bool open_commit(opened *self, const connection_list *sources, const char *name,
                        const uint64_t *step, status *error) {
  reading_source source = {sources->clients, sources->count, name};
  for (int tries = 1; reading_open(&self->weights, &source, step, DTYPE_FP32, error); tries++) {
    self->origin = survey_parse_metadata(self->weights.parts[0].description->metadata);
    self->identity = json_object_get(self->origin, "job");
    size_t stages = (size_t)json_integer_value(json_object_get(self->identity, "pipeline.stages"));
    self->is_torch = job_identity_is_torch(self->identity);
    if (!self->is_torch ||
        export_commits_states(sources, name, self->weights.step, stages, &self->states, error)) {
      return true;
    }
    if (step || error->code != STATUS_NOT_FOUND || tries == MOST_TRIES) break;
    close_commit(self);
  }
  return false;
}

static bool write_torch(opened *commit, const export_job_options *options,
                        const export_target *target, status *error) {
  if (export_task_exists(commit->identity)) {
    return status_fail(error, STATUS_UNSUPPORTED,
                       "only their code can write PyTorch `tasks`: to get their models before the "
                       "job's end, run it with `steps` set to the step that it has reached");
  }
  if (options->merge || options->base || options->task) {
    return status_fail(error, STATUS_INVALID, "--merge, --base and --task are for native models");
  }
  if (!export_torch_write(&commit->weights, &commit->states, target, error)) return false;
  log_line("wrote the trained parameters and changed buffers of step %" PRIu64 " to '%s'",
           commit->weights.step, target->path);
  return true;
}

static bool write_native(opened *commit, const export_job_options *options,
                         const export_target *target, status *error) {
  if (!export_native_write(&commit->weights, commit->identity, options, target, error))
    return false;
  log_line("wrote the model of step %" PRIu64 " to '%s'", commit->weights.step, target->path);
  return true;
}

bool export_job_write(const connection_list *sources, const char *name,
                      const export_job_options *options, const export_target *target,
                      status *error) {
  uint64_t step = (uint64_t)options->step;
  if (options->best && !export_commits_best(sources, name, &step, error)) return false;
  bool is_newest = !options->best && options->step < 0;
  opened commit = {0};
  bool ok = open_commit(&commit, sources, name, is_newest ? NULL : &step, error) &&
            (commit.is_torch ? write_torch : write_native)(&commit, options, target, error);
  close_commit(&commit);
  return ok;
}
