#include "services/cli/run_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/base/safetensors.h"
#include "services/worker/records/event_file.h"
#include "services/worker/records/events.h"
#include "services/worker/records/metrics.h"
#include "services/worker/records/statistics.h"
#include "services/worker/records/trace_format.h"

// The children of a `train` that was killed hold the folder for a moment longer.
static const double lock_wait_seconds = 1;

static bool take_lock(run_folder *self, status *error) {
  self->was_created = !files_exist(self->out);
  if (!files_make_folder(self->out, error)) return status_wrap(error, "out");
  self->lock = open(self->out, O_RDONLY | O_DIRECTORY);
  if (self->lock < 0) return status_fail_errno(error, "cannot open '%s'", self->out);
  double deadline = clock_seconds() + lock_wait_seconds;
  while (flock(self->lock, LOCK_EX | LOCK_NB)) {
    if (errno != EWOULDBLOCK) return status_fail_errno(error, "cannot lock '%s'", self->out);
    if (clock_seconds() > deadline) {
      return status_fail(error, STATUS_EXISTS,
                         "another run is using '%s'; wait for it, or choose another with out=DIR",
                         self->out);
    }
    usleep(20000);
  }
  return true;
}

// A volume's root counts as empty, and so does what a crash leaves of the first write.
static int is_content(const struct dirent *entry) {
  static const char *const harmless[] = {".", "..", "lost+found", (JOB_IDENTITY_FILE ".partial")};
  for (size_t i = 0; i < ARRAY_LENGTH(harmless); i++) {
    if (!strcmp(entry->d_name, harmless[i])) return false;
  }
  return true;
}

static bool check_empty(const char *out, status *error) {
  struct dirent **entries;
  int count = scandir(out, &entries, is_content, alphasort);
  if (count < 0) return status_fail_errno(error, "cannot read '%s'", out);
  if (count > 0) {
    status_set(error, STATUS_EXISTS,
               "'%s' is not empty and is not a run (it has '%s' but no " JOB_IDENTITY_FILE
               "); choose another folder with out=DIR",
               out, entries[0]->d_name);
  }
  for (int i = 0; i < count; i++) free(entries[i]);
  free((void *)entries);
  return count == 0;
}

static bool write_identity(const run_folder *self, const char *path, status *error) {
  char *object = json_dumps(self->identity, JSON_INDENT(2));
  char *content = memory_format("%s\n", object);
  bool ok = files_replace(path, content, strlen(content), error);
  free(content);
  free(object);
  return ok;
}

static bool begin_run(run_folder *self, const job *plan, const char *path, status *error) {
  if (!check_empty(self->out, error)) return false;
  // A service that others use too may have a run from another folder of this name.
  if (plan->name_is_default && plan->service_count) {
    json_t *name = json_sprintf("%s-%08" PRIx32, plan->name, (uint32_t)random_identifier());
    json_object_set_new(self->identity, "name", name);
  }
  self->is_new = true;
  if (!write_identity(self, path, error)) return false;
  self->metrics = openat(self->lock, METRICS_FILE, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
  return self->metrics >= 0 || status_fail_errno(error, "cannot write in '%s'", self->out);
}

// Only `train` writes the identity's file. Workers have the same in the event of each start.
static bool is_of_workers(const char *out) {
  return !safetensors_folder_has(out, JOB_IDENTITY_FILE) &&
         safetensors_folder_has(out, EVENTS_FILE) && safetensors_folder_has(out, METRICS_FILE);
}

bool run_folder_exists(const char *out) {
  return safetensors_folder_has(out, JOB_IDENTITY_FILE) || is_of_workers(out);
}

json_t *run_folder_read_identity(const char *out, status *error) {
  bool has_file = !is_of_workers(out);
  char *path = memory_format("%s/%s", out, has_file ? JOB_IDENTITY_FILE : EVENTS_FILE);
  json_error_t cause = {.text = "it records no start"};
  json_t *identity = has_file ? json_load_file(path, 0, &cause) : events_last_settings(out);
  if (!json_is_string(json_object_get(identity, "name"))) {
    status_set(error, STATUS_DAMAGED, "'%s' does not describe a run%s%s", path,
               identity ? "" : ": ", identity ? "" : cause.text);
    json_decref(identity);
    identity = NULL;
  }
  free(path);
  return identity;
}

// The folder's identity follows a change of the pipeline.
static bool check_same_job(run_folder *self, const job *plan, const char *path, status *error) {
  json_t *earlier = run_folder_read_identity(self->out, error);
  if (!earlier) return false;
  json_t *name = json_object_get(earlier, "name");
  // A folder that was renamed keeps its components.
  if (plan->name_is_default) json_object_set(self->identity, "name", name);
  char *whose = memory_format("the run in '%s'", self->out);
  bool same = job_check_resumable(self->identity, earlier, whose, error);
  if (!same) {
    status_set(error, error->code, "%s. To start anew, choose another folder with out=DIR",
               error->message);
  }
  same = same && (json_equal(self->identity, earlier) || write_identity(self, path, error));
  free(whose);
  json_decref(earlier);
  return same;
}

// Training would begin again at step 0, and replace the model and the metrics.
static bool check_state_remains(const run_folder *self, const job *plan, status *error) {
  if (plan->service_count || files_exist(self->state) || !files_exist(self->model)) return true;
  return status_fail(error, STATUS_CONFLICT,
                     "the run in '%s' has a model, but '%s' is missing, so it cannot go on: name "
                     "the `services` that have its state, or to train that model further, set "
                     "model.path=%s and another out",
                     self->out, self->state, self->model);
}

bool run_folder_claim(const job *plan, json_t *facts, bool is_mirrored, run_folder *self,
                      status *error) {
  *self = (run_folder){.out = plan->out,
                       .state = memory_format("%s/" RUN_FOLDER_STATE, plan->out),
                       .model = memory_format("%s/" JOB_MODEL_FOLDER, plan->out),
                       .identity = job_identity(plan, facts),
                       .lock = -1,
                       .metrics = -1};
  if (!take_lock(self, error)) return false;
  char *path = memory_format("%s/" JOB_IDENTITY_FILE, self->out);
  bool ok = files_exist(path) ? check_same_job(self, plan, path, error) &&
                                    (is_mirrored || check_state_remains(self, plan, error))
                              : begin_run(self, plan, path, error);
  free(path);
  return ok;
}

static bool has_results(const run_folder *self) {
  struct stat info;
  return files_exist(self->model) || (fstat(self->metrics, &info) == 0 && info.st_size > 0);
}

// The identity goes last: whatever remains after a failure is still known as a run.
static void remove_run(const run_folder *self) {
  static const char *const parts[] = {
      RUN_FOLDER_STATE, METRICS_FILE,      STATISTICS_FILE, EPOCHS_FILE,       EVENTS_FILE,
      TRACE_FOLDER,     EVENT_FILE_FOLDER, RUN_FOLDER_TEXT, RUN_FOLDER_REPORT, JOB_IDENTITY_FILE};
  status error;
  bool ok = true;
  for (size_t i = 0; ok && i < ARRAY_LENGTH(parts); i++) {
    char *path = memory_format("%s/%s", self->out, parts[i]);
    ok = files_remove_tree(path, &error);
    free(path);
  }
  if (!ok) log_warning("%s", error.message);
  if (self->was_created) rmdir(self->out);
}

void run_folder_release(run_folder *self) {
  if (self->is_new && !has_results(self)) remove_run(self);
  if (self->metrics >= 0) close(self->metrics);
  if (self->lock >= 0) close(self->lock);
  json_decref(self->identity);
  free(self->state);
  free(self->model);
}
