#include "services/worker/records/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/records/progress.h"
#include "services/worker/records/step_file.h"
#include "services/worker/records/vitals.h"

// Marks a waiting line, in memory and in checkpoints.
#define AWAITS "awaits_validation"

struct metrics {
  step_file file;
  int64_t written_step;  // of the file's last line
  json_t *waiting;       // lines that are not written yet, oldest first
  progress progress;
};

json_t *metrics_number(double value) { return isfinite(value) ? json_real(value) : json_null(); }

int64_t metrics_last_step(const char *out) { return step_file_last_step(out, METRICS_FILE); }

static bool open_file(metrics *self, const drafts *fence, status *error) {
  int64_t found_step;
  if (!step_file_open(&self->file, fence, METRICS_FILE, self->written_step, &found_step, error))
    return false;
  if (found_step < self->written_step) {
    log_warning("'%s' lacks steps %" PRId64 " to %" PRId64 "; it goes on after them",
                self->file.path, found_step + 1, self->written_step);
  }
  return true;
}

metrics *metrics_open(const metrics_options *options, status *error) {
  const json_t *waiting = json_object_get(options->checkpoint, "waiting");
  metrics *self = memory_new(metrics, 1);
  *self = (metrics){.written_step = step_file_step(options->checkpoint),
                    .waiting = json_is_array(waiting) ? json_deep_copy(waiting) : json_array(),
                    .progress = progress_start(stderr, options->steps, options->tokens_per_step)};
  self->progress.counts_examples = options->counts_examples;
  if (open_file(self, options->fence, error)) return self;
  metrics_close(self);
  return NULL;
}

void metrics_close(metrics *self) {
  if (!self) return;
  progress_end(&self->progress);
  step_file_close(&self->file);
  json_decref(self->waiting);
  free(self);
}

static bool write_ready_lines(metrics *self, status *error) {
  for (json_t *line; (line = json_array_get(self->waiting, 0)) && !json_object_get(line, AWAITS);) {
    if (!step_file_append(&self->file, line, error)) return false;
    self->written_step = step_file_step(line);
    json_array_remove(self->waiting, 0);
  }
  return true;
}

bool metrics_record(metrics *self, const metrics_step *step, status *error) {
  if (step->processed) self->progress.tokens_per_step = (int64_t)step->processed;
  double speed = (double)self->progress.tokens_per_step / step->seconds;
  json_t *line =
      json_pack("{sI so so so}", "step", (json_int_t)step->step, "loss", metrics_number(step->loss),
                "seconds", metrics_number(step->seconds),
                self->progress.counts_examples ? "examples_per_second" : "tokens_per_second",
                metrics_number(speed));
  json_object_update(line, step->figures);
  if (step->awaits_validation) json_object_set_new(line, AWAITS, json_true());
  json_array_append_new(self->waiting, line);
  vitals_note_loss(step->loss, (double)self->progress.tokens_per_step,
                   self->progress.counts_examples, step->figures);
  if (step->summary) progress_summary(&self->progress, step->step, step->summary);
  progress_step(&self->progress, step->step, step->loss, step->seconds);
  return write_ready_lines(self, error);
}

bool metrics_validate(metrics *self, const json_t *figures, status *error) {
  json_t *line = json_array_get(self->waiting, 0);
  if (!line) return status_fail(error, STATUS_INTERNAL, "no step awaits a validation loss");
  json_object_del(line, AWAITS);
  vitals_note_evaluation(figures);
  const char *name;
  json_t *value;
  json_object_foreach((json_t *)figures, name, value) {
    char *prefixed = memory_format(METRICS_HELD_OUT "%s", name);
    json_object_set(line, prefixed, value);
    progress_validation(&self->progress, step_file_step(line), prefixed,
                        json_is_number(value) ? json_number_value(value) : NAN);
    free(prefixed);
  }
  return write_ready_lines(self, error);
}

void metrics_shorten(metrics *self, int64_t steps) { self->progress.steps = steps; }

int64_t metrics_written_step(const metrics *self) { return self->written_step; }

int64_t metrics_awaited_step(const metrics *self) {
  return step_file_step(json_array_get(self->waiting, 0));
}

json_t *metrics_checkpoint(metrics *self, status *error) {
  if (!step_file_sync(&self->file, error)) return NULL;
  return json_pack("{sI so}", "step", (json_int_t)self->written_step, "waiting",
                   json_deep_copy(self->waiting));
}

void metrics_forgo_validations(json_t *checkpoint, int64_t step) {
  size_t index;
  json_t *line;
  json_array_foreach(json_object_get(checkpoint, "waiting"), index, line) {
    if (step_file_step(line) < step) json_object_del(line, AWAITS);
  }
}
