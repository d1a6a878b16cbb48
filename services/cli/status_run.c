#include "services/cli/status_run.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/cli/run_folder.h"
#include "services/worker/records/events.h"
#include "services/worker/records/metrics.h"

enum { SPEED_STEPS = 20, VALIDATION_STEPS = 5000 };  // how far back each is looked for

static const char *const speeds[] = {"tokens_per_second", "examples_per_second"};

typedef struct reading {
  json_t *run;
  int lines;
  double seconds, processed[ARRAY_LENGTH(speeds)];
} reading;

static double number_at(const json_t *object, const char *name) {
  return json_number_value(json_object_get(object, name));
}

static bool copy(json_t *to, const json_t *from, const char *name) {
  json_t *value = json_object_get(from, name);
  if (value && !json_object_get(to, name)) json_object_set(to, name, value);
  return json_object_get(to, name) != NULL;
}

static bool read_step(void *context, const json_t *line) {
  reading *self = context;
  if (!line) return true;
  copy(self->run, line, "step");
  copy(self->run, line, "loss");
  if (++self->lines <= SPEED_STEPS) {
    double seconds = number_at(line, "seconds");
    self->seconds += seconds;
    for (size_t i = 0; i < ARRAY_LENGTH(speeds); i++) {
      self->processed[i] += seconds * number_at(line, speeds[i]);
    }
  }
  bool has_validation = copy(self->run, line, METRICS_HELD_OUT "loss");
  return self->lines < (has_validation ? SPEED_STEPS : VALIDATION_STEPS);
}

// Returns the file's age in seconds, or NaN.
static double read_steps(const char *out, reading *self) {
  step_file file = {.path = memory_format("%s/" METRICS_FILE, out)};
  struct stat info;
  bool ok = !stat(file.path, &info) && step_file_read_back(&file, read_step, self, &(status){0});
  free(file.path);
  return ok ? fmax(difftime(time(NULL), info.st_mtime), 0) : NAN;
}

json_t *status_run_read(const char *out) {
  if (!run_folder_exists(out) && !metrics_last_step(out)) return NULL;
  reading self = {json_object()};
  double age = read_steps(out, &self);
  json_t *settings = events_last_settings(out);
  copy(self.run, settings, "steps");
  json_decref(settings);
  if (!self.lines) json_object_set_new(self.run, "step", json_integer(0));
  for (size_t i = 0; i < ARRAY_LENGTH(speeds); i++) {
    if (self.processed[i] > 0) {
      json_object_set_new(self.run, speeds[i], metrics_number(self.processed[i] / self.seconds));
    }
  }
  if (self.lines) json_object_set_new(self.run, "seconds_since_step", metrics_number(age));
  return self.run;
}

static void print_figure(FILE *stream, const json_t *run, const char *name, const char *before,
                         int decimals, const char *after) {
  const json_t *value = json_object_get(run, name);
  if (!value) return;
  fprintf(stream, "%s%.*f%s", before, decimals,
          json_is_number(value) ? json_number_value(value) : NAN, after);
}

void status_run_print(FILE *stream, const json_t *run) {
  print_figure(stream, run, "step", "step ", 0, "");
  print_figure(stream, run, "steps", "/", 0, "");
  print_figure(stream, run, "loss", "  loss ", 4, "");
  print_figure(stream, run, "val_loss", "  val_loss ", 4, "");
  print_figure(stream, run, speeds[0], "  ", 0, " tokens/s");
  print_figure(stream, run, speeds[1], "  ", 1, " examples/s");
  print_figure(stream, run, "seconds_since_step", "  ", 0, " s ago");
  fputc('\n', stream);
}
