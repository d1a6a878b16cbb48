#include "services/worker/records/events.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/records/metrics.h"

json_t *events_text(const char *text) {
  char *repaired = log_repair(text);
  json_t *value = json_string(repaired);
  free(repaired);
  return value;
}

static bool end_torn_line(const step_file *file, status *error) {
  buffer *content = files_map(file->path, error);
  if (!content) return false;
  bool is_torn = content->size && ((const char *)content->data)[content->size - 1] != '\n';
  buffer_release(content);
  return !is_torn || files_write_all(file->descriptor, "\n", 1, file->path, error);
}

// Takes `details`.
static void append(const step_file *file, const char *event, json_t *details) {
  json_t *line = json_pack("{ss sf}", "event", event, "time", 1e-9 * (double)clock_calendar_ns());
  json_object_update_new(line, details);
  status error;
  if (!end_torn_line(file, &error) || !step_file_append(file, line, &error))
    log_line("%s", error.message);
  json_decref(line);
}

void events_open(events *self, const drafts *fence, int64_t step, json_t *settings) {
  json_t *details = json_pack("{sI sI so}", "step", (json_int_t)step, "reached",
                              (json_int_t)metrics_last_step(fence->out), "settings", settings);
  status error;
  int descriptor = drafts_take_file(fence, EVENTS_FILE, &error);
  if (descriptor < 0) {
    log_line("%s", error.message);
    json_decref(details);
    return;
  }
  self->file = (step_file){memory_format("%s/" EVENTS_FILE, fence->out), descriptor};
  append(&self->file, "start", details);
}

void events_close(events *self, const char *event, int64_t step, const char *cause) {
  if (!self->file.path) return;
  append(
      &self->file, event,
      json_pack("{sI so*}", "step", (json_int_t)step, "cause", cause ? events_text(cause) : NULL));
  step_file_close(&self->file);
}

static bool find_settings(void *result, const json_t *line) {
  json_t **found = result;
  *found = json_incref(json_object_get(line, "settings"));
  return !*found;
}

json_t *events_last_settings(const char *out) {
  step_file file = {.path = memory_format("%s/" EVENTS_FILE, out)};
  json_t *found = NULL;
  step_file_read_back(&file, find_settings, (void *)&found, &(status){0});
  free(file.path);
  return found;
}

void events_add_death(const char *out, const char *cause) {
  char *path = memory_format("%s/" EVENTS_FILE, out);
  step_file file = {path, open(path, O_WRONLY | O_APPEND | O_CLOEXEC)};
  if (file.descriptor >= 0) append(&file, "death", json_pack("{so}", "cause", events_text(cause)));
  step_file_close(&file);
}
