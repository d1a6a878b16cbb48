#include "services/report/history.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/report/lines.h"
#include "services/worker/job/job.h"
#include "services/worker/records/events.h"

enum { MOST_RESTARTS = 500 };  // the newest

typedef struct history {
  json_t *run, *restarts;
  json_int_t starts;
  json_t *end, *death;  // the first such events since the last start, or NULL
} history;

static bool is_event(const json_t *line, const char *name) {
  const char *event = json_string_value(json_object_get(line, "event"));
  return event && !strcmp(event, name);
}

static json_t *whole_seconds(const json_t *line) {
  return json_integer(llround(json_number_value(json_object_get(line, "time"))));
}

// Adds name: [old, new] for each of `named` that has changed.
static void add_changes(json_t *changes, json_t *named, const json_t *before, const json_t *after) {
  const char *name;
  json_t *unused;
  json_object_foreach(named, name, unused) {
    json_t *old = json_object_get(before, name);
    json_t *now = json_object_get(after, name);
    if (!json_equal(old, now)) json_object_set_new(changes, name, json_pack("[O?O?]", old, now));
  }
}

// A rank sees only that a link broke, so whoever saw the process die knows better.
static json_t *cause(const history *self) {
  return json_object_get(self->death ? self->death : self->end, "cause");
}

static const char *state(const history *self) {
  if (is_event(self->end, "finish")) return "finished";
  if (is_event(self->end, "pause")) return "stopped";
  return is_event(self->end, "failure") ? "failed" : "interrupted";
}

static void add_restart(history *self, const json_t *start) {
  json_t *before = json_object_get(self->run, "settings");
  json_t *after = json_object_get(start, "settings");
  json_t *changes = json_object();
  add_changes(changes, after, before, after);
  add_changes(changes, before, before, after);
  if (json_array_size(self->restarts) == MOST_RESTARTS) json_array_remove(self->restarts, 0);
  json_array_append_new(self->restarts,
                        json_pack("{so sI sI ss sO* so}", "time", whole_seconds(start), "step",
                                  (json_int_t)step_file_step(start), "reached",
                                  json_integer_value(json_object_get(start, "reached")), "after",
                                  state(self), "cause", cause(self), "changes", changes));
}

static void forget_end(history *self) {
  json_decref(self->end);
  json_decref(self->death);
  self->end = self->death = NULL;
}

static bool take_event(void *context, const char *text) {
  history *self = context;
  json_t *line = json_loads(text, 0, NULL);
  bool is_whole = json_is_string(json_object_get(line, "event"));
  if (is_event(line, "start")) {
    if (self->starts++) {
      add_restart(self, line);
    } else {
      json_object_set_new(self->run, "began", whole_seconds(line));
    }
    json_object_set(self->run, "settings", json_object_get(line, "settings"));
    forget_end(self);
  } else if (is_whole) {
    json_t **place = is_event(line, "death") ? &self->death : &self->end;
    if (!*place) *place = json_incref(line);
  }
  json_decref(line);
  return is_whole;
}

static bool is_held(const char *folder) {
  char *path = memory_format("%s/" EVENTS_FILE, folder);
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  free(path);
  if (descriptor < 0) return false;
  bool is_locked = flock(descriptor, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
  close(descriptor);
  return is_locked;
}

bool history_read(const char *folder, json_t *run, status *error) {
  history self = {run, json_array()};
  // First, so that a run that ends meanwhile is not taken for one that was killed.
  bool is_running = is_held(folder);
  bool ok =
      lines_read(folder, EVENTS_FILE, take_event, &self, json_object_get(run, "notes"), error);
  if (self.starts) {
    json_object_set_new(run, "state",
                        json_string(is_running && !self.end ? "running" : state(&self)));
    json_object_set(run, "cause", cause(&self));
  } else {
    char *path = memory_format("%s/" JOB_IDENTITY_FILE, folder);
    json_object_set_new(run, "settings", json_load_file(path, 0, NULL));
    free(path);
  }
  json_object_set_new(run, "restarts", self.restarts);
  json_object_set_new(run, "restart_count", json_integer(MAXIMUM(self.starts - 1, 0)));
  forget_end(&self);
  return ok;
}
