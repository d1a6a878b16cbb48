#include "services/worker/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/progress.h"

// Marks a waiting line, in memory and in checkpoints.
#define AWAITS "awaits_validation"

struct metrics {
  char *path;
  int descriptor;
  int64_t written_step;  // of the file's last line
  json_t *waiting;       // lines that are not written yet, oldest first
  progress progress;
};

static int64_t step_of(const json_t *line) {
  return json_integer_value(json_object_get(line, "step"));
}

json_t *metrics_number(double value) { return isfinite(value) ? json_real(value) : json_null(); }

// Where the last whole line of a step up to `last_step` ends. It goes by steps and not by a stored
// size, because the user may have cut or removed the file.
static size_t find_end(const buffer *content, int64_t last_step, int64_t *found_step) {
  const char *bytes = content->data;
  const char *end = memrchr(bytes, '\n', content->size);
  while (end) {
    const char *previous = memrchr(bytes, '\n', (size_t)(end - bytes));
    const char *start = previous ? previous + 1 : bytes;
    json_t *line = json_loadb(start, (size_t)(end - start), 0, NULL);
    *found_step = step_of(line);
    json_decref(line);
    if (*found_step >= 1 && *found_step <= last_step) return (size_t)(end + 1 - bytes);
    end = previous;
  }
  *found_step = 0;
  return 0;
}

int64_t metrics_last_step(const char *out) {
  char *path = memory_format("%s/" METRICS_FILE, out);
  buffer *content = files_map(path, &(status){0});
  int64_t step = 0;
  if (content) find_end(content, INT64_MAX, &step);
  buffer_release(content);
  free(path);
  return step;
}

static bool open_file(metrics *self, const drafts *fence, status *error) {
  self->descriptor = drafts_take_file(fence, METRICS_FILE, error);
  if (self->descriptor < 0) return false;
  buffer *content = files_map(self->path, error);
  if (!content) return false;
  int64_t found_step;
  size_t kept = find_end(content, self->written_step, &found_step);
  buffer_release(content);
  if (found_step < self->written_step) {
    log_line("'%s' lacks steps %" PRId64 " to %" PRId64 "; it goes on after them", self->path,
             found_step + 1, self->written_step);
  }
  return ftruncate(self->descriptor, (off_t)kept) == 0 ||
         status_fail_errno(error, "cannot write '%s'", self->path);
}

metrics *metrics_open(const metrics_options *options, status *error) {
  const json_t *waiting = json_object_get(options->checkpoint, "waiting");
  metrics *self = memory_new(metrics, 1);
  *self = (metrics){.path = memory_format("%s/" METRICS_FILE, options->out),
                    .descriptor = -1,
                    .written_step = step_of(options->checkpoint),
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
  if (self->descriptor >= 0) close(self->descriptor);
  json_decref(self->waiting);
  free(self->path);
  free(self);
}

// One write a line, so that a reader who follows the file sees whole lines.
static bool write_ready_lines(metrics *self, status *error) {
  for (json_t *line; (line = json_array_get(self->waiting, 0)) && !json_object_get(line, AWAITS);) {
    char *text = json_dumps(line, 0);
    size_t size = strlen(text);
    text[size++] = '\n';
    bool written = files_write_all(self->descriptor, text, size, self->path, error);
    free(text);
    if (!written) return false;
    self->written_step = step_of(line);
    json_array_remove(self->waiting, 0);
  }
  return true;
}

bool metrics_record(metrics *self, const metrics_step *step, status *error) {
  double speed = (double)self->progress.tokens_per_step / step->seconds;
  json_t *line =
      json_pack("{sI so so so}", "step", (json_int_t)step->step, "loss", metrics_number(step->loss),
                "seconds", metrics_number(step->seconds),
                self->progress.counts_examples ? "examples_per_second" : "tokens_per_second",
                metrics_number(speed));
  if (step->awaits_validation) json_object_set_new(line, AWAITS, json_true());
  json_array_append_new(self->waiting, line);
  progress_step(&self->progress, step->step, step->loss, step->seconds);
  return write_ready_lines(self, error);
}

bool metrics_validate(metrics *self, const json_t *figures, status *error) {
  json_t *line = json_array_get(self->waiting, 0);
  if (!line) return status_fail(error, STATUS_INTERNAL, "no step awaits a validation loss");
  json_object_del(line, AWAITS);
  const char *name;
  json_t *value;
  json_object_foreach((json_t *)figures, name, value) {
    char *prefixed = memory_format("val_%s", name);
    json_object_set(line, prefixed, value);
    progress_validation(&self->progress, step_of(line), prefixed,
                        json_is_number(value) ? json_number_value(value) : NAN);
    free(prefixed);
  }
  return write_ready_lines(self, error);
}

int64_t metrics_awaited_step(const metrics *self) {
  return step_of(json_array_get(self->waiting, 0));
}

json_t *metrics_checkpoint(metrics *self, status *error) {
  if (fdatasync(self->descriptor)) {
    status_set_errno(error, "cannot write '%s'", self->path);
    return NULL;
  }
  return json_pack("{sI so}", "step", (json_int_t)self->written_step, "waiting",
                   json_deep_copy(self->waiting));
}
