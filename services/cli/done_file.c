#include "services/cli/done_file.h"

#include "services/base/files.h"
#include "services/base/thread.h"

static const double LOOK_SECONDS = 0.5;

bool done_file_exists(const done_file *self) { return self->path && files_exist(self->path); }

static void *watch(void *context) {
  const done_file *self = context;
  while (!*self->stop && !done_file_exists(self)) thread_rest(LOOK_SECONDS, self->stop);
  *self->stop = true;
  return NULL;
}

bool done_file_watch(done_file *self, status *error) {
  return !self->path || thread_start(&self->watcher, watch, self, error);
}

outcome done_file_end(done_file *self, outcome trained, bool is_writer, status *error) {
  if (!self->path) return trained;
  bool waits = trained == OUTCOME_DONE && !is_writer;
  if (!waits) *self->stop = true;
  pthread_join(self->watcher, NULL);
  if (done_file_exists(self)) return OUTCOME_DONE;
  if (trained != OUTCOME_DONE) return trained;
  if (is_writer) return files_replace(self->path, "", 0, error) ? OUTCOME_DONE : OUTCOME_FAILED;
  status_set(error, STATUS_CANCELLED, "stopped before the model was written");
  return OUTCOME_STOPPED;
}
