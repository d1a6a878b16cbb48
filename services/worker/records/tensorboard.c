#include "services/worker/records/tensorboard.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/worker/records/event_file.h"
#include "services/worker/records/metrics.h"
#include "services/worker/records/statistics.h"

#define LINE_START "{\"step\": "

static const double INTERVAL_SECONDS = 0.5;
enum { STEPS_PER_WRITE = 1024 };

typedef struct followed {
  FILE *file;
  json_t *next;  // read, but not yet written
} followed;

struct tensorboard {
  step_file events;
  int64_t written_step;
  followed statistics, metrics;

  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t stop_signal;
  bool is_stopping;
};

// A resumed run has many of these, which are not worth parsing.
static bool is_known_to_be_old(const char *line, int64_t written_step) {
  return !strncmp(line, LINE_START, strlen(LINE_START)) &&
         strtoll(line + strlen(LINE_START), NULL, 10) <= written_step;
}

// The step of the next whole line that is new, or INT64_MAX while there is none.
static int64_t peek(followed *self, int64_t written_step) {
  char *line = NULL;
  size_t room = 0;
  while (!self->next) {
    clearerr(self->file);
    ssize_t length = getline(&line, &room, self->file);
    if (length <= 0) break;
    if (line[length - 1] != '\n') {
      fseek(self->file, -length, SEEK_CUR);
      break;
    }
    json_t *parsed = is_known_to_be_old(line, written_step) ? NULL : json_loads(line, 0, NULL);
    if (step_file_step(parsed) > written_step) self->next = json_incref(parsed);
    json_decref(parsed);
  }
  free(line);
  return self->next ? step_file_step(self->next) : INT64_MAX;
}

static void take_line(followed *self, int64_t step, json_t *scalars) {
  if (!self->next || step_file_step(self->next) != step) return;
  json_object_update_new(scalars, self->next);
  self->next = NULL;
}

// TensorBoard groups its charts by what comes before the slash.
static void spread_stages(json_t *scalars) {
  const json_t *stages = json_object_get(scalars, "stages");
  for (size_t stage = 0; stage < json_array_size(stages); stage++) {
    const char *name;
    json_t *value;
    json_object_foreach(json_array_get(stages, stage), name, value) {
      char *tag = memory_format("%s/stage%zu", name, stage);
      json_object_set(scalars, tag, value);
      free(tag);
    }
  }
}

// A step waits for the file that lags behind, as long as more may come.
static bool encode_next(tensorboard *self, bool is_last, FILE *records) {
  int64_t one = peek(&self->statistics, self->written_step);
  int64_t other = peek(&self->metrics, self->written_step);
  int64_t step = MINIMUM(one, other);
  if ((is_last ? step : MAXIMUM(one, other)) == INT64_MAX) return false;
  json_t *scalars = json_object();
  take_line(&self->statistics, step, scalars);
  take_line(&self->metrics, step, scalars);
  json_object_del(scalars, "step");
  spread_stages(scalars);
  event_file_encode(records, step, scalars);
  json_decref(scalars);
  self->written_step = step;
  return true;
}

static bool catch_up(tensorboard *self, bool is_last, status *error) {
  bool ok = true;
  for (int count = STEPS_PER_WRITE; ok && count == STEPS_PER_WRITE;) {
    memory_text records;
    memory_text_open(&records);
    for (count = 0; count < STEPS_PER_WRITE && encode_next(self, is_last, records.stream);) count++;
    char *bytes = memory_text_close(&records);
    ok = files_write_all(self->events.descriptor, bytes, records.size, self->events.path, error);
    free(bytes);
  }
  return ok;
}

static void give_up(const status *error) {
  log_warning("TensorBoard gets no more points until the run is resumed: %s", error->message);
}

static void *follow(void *context) {
  tensorboard *self = context;
  status error;
  for (bool is_last = false; !is_last;) {
    pthread_mutex_lock(&self->lock);
    if (!self->is_stopping) clock_wait(&self->stop_signal, &self->lock, INTERVAL_SECONDS);
    is_last = self->is_stopping;
    pthread_mutex_unlock(&self->lock);
    if (catch_up(self, is_last, &error)) continue;
    give_up(&error);
    break;
  }
  return NULL;
}

static bool open_followed(followed *self, const char *out, const char *name, status *error) {
  char *path = memory_format("%s/%s", out, name);
  self->file = fopen(path, "re");
  bool ok = self->file || status_fail_errno(error, "cannot read '%s'", path);
  free(path);
  return ok;
}

static void close_followed(followed *self) {
  if (self->file) fclose(self->file);
  json_decref(self->next);
}

static void destroy(tensorboard *self) {
  close_followed(&self->statistics);
  close_followed(&self->metrics);
  step_file_close(&self->events);
  free(self);
}

tensorboard *tensorboard_start(const drafts *fence, int64_t written_step) {
  tensorboard *self = memory_new(tensorboard, 1);
  status error;
  if (open_followed(&self->statistics, fence->out, STATISTICS_FILE, &error) &&
      open_followed(&self->metrics, fence->out, METRICS_FILE, &error) &&
      event_file_open(&self->events, fence, written_step, &self->written_step, &error) &&
      thread_start(&self->thread, follow, self, &error)) {
    return self;
  }
  give_up(&error);
  destroy(self);
  return NULL;
}

void tensorboard_stop(tensorboard *self) {
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  self->is_stopping = true;
  pthread_cond_signal(&self->stop_signal);
  pthread_mutex_unlock(&self->lock);
  pthread_join(self->thread, NULL);
  destroy(self);
}
