#include <stdio.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/cli/credentials.h"
#include "services/cli/fit.h"
#include "services/cli/given_job.h"
#include "services/cli/preview.h"
#include "services/cli/python.h"
#include "services/cli/run_folder.h"
#include "services/cli/supervisor.h"
#include "services/monitor/endpoint.h"
#include "services/parameter/service.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/native/native_tasks.h"

typedef struct training {
  given_job job;
  json_t *facts;  // the workload's identity
  size_t service_bytes;
  const char *metrics;
  household *watched;  // NULL without that
  rpc_credential_files files;
} training;

static const key train_options[] = {
    ENDPOINT_OPTION(training, " It shows the service and all workers."),
    CREDENTIAL_OPTIONS(training),
    {NULL}};

// Through the environment. They are for the job's `services`, since its own service is private.
static bool pass_on_credentials(const training *self, status *error) {
  if (self->job.plan.service_count == 0) {
    rpc_credentials_export(&(rpc_credential_files){"", "", "", ""});
    return true;
  }
  rpc_credentials_export(&self->files);
  rpc_credentials credentials;
  bool ok = rpc_credentials_load(&credentials, &self->files, error);
  for (size_t i = 0; ok && i < self->job.plan.service_count; i++) {
    ok = rpc_credentials_check_channel(&credentials, self->job.plan.services[i], error);
  }
  rpc_credentials_clear(&credentials);
  return ok;
}

// Changes nothing on the disk but caches.
static bool check_job(training *self, status *error) {
  if (self->job.plan.mirror && self->job.plan.service_count) {
    return status_fail(error, STATUS_INVALID,
                       "mirror is for train's own service: give each of the `services` --mirror");
  }
  if (self->job.plan.service_uses_gpu && self->job.plan.service_count) {
    return status_fail(error, STATUS_INVALID,
                       "service_device is for train's own service: give each of the `services` "
                       "--device cuda");
  }
  if (self->job.plan.torch.task) return python_check(error);  // its workers check the rest
  workload *native = native_tasks_open(&self->job.plan, self->job.new_text, true, error);
  if (!native) return false;
  self->facts = json_incref(native->identity);
  native->table->destroy(native);
  return self->job.plan.tasks.count || fit_check(&self->job.plan, &self->service_bytes, error);
}

static void keep_name(training *self, const run_folder *folder) {
  const json_t *name = json_object_get(folder->identity, "name");
  if (!strcmp(json_string_value(name), self->job.plan.name)) return;
  char *quoted = json_dumps(name, JSON_ENCODE_ANY);
  overrides_add(&self->job.settings, "name=%s", quoted);
  free(quoted);
}

// The service would restore the other job, and take its mirror away from it.
static bool check_mirror(const char *mirror, const run_folder *folder, status *error) {
  const char *name = json_string_value(json_object_get(folder->identity, "name"));
  return !mirror || service_has_mirror(mirror, name) || !service_has_mirror(mirror, NULL) ||
         status_fail(error, STATUS_EXISTS,
                     "the mirror '%s' is that of another run than '%s': choose another folder, or "
                     "to resume that run, give its `name`",
                     mirror, name);
}

static outcome train_in(training *self, const run_folder *folder, status *error) {
  if (!check_mirror(self->job.plan.mirror, folder, error)) return OUTCOME_FAILED;
  const buffer *content = self->job.new_text;
  if (content && !files_replace(self->job.plan.text, content->data, content->size, error)) {
    return OUTCOME_FAILED;
  }
  keep_name(self, folder);
  job_words words = {self->job.path, self->job.settings.words, self->job.settings.count};
  outcome result = supervisor_run(&self->job.plan, &words, folder->state, self->service_bytes,
                                  self->watched, error);
  if (result != OUTCOME_DONE) return result;
  bool has_tasks = self->job.plan.tasks.count > 0;
  printf("%s model is in %s%s\n", has_tasks ? "Each task's" : "The", folder->model,
         has_tasks ? "/TASK" : "");
  fflush(stdout);
  if (self->job.plan.torch.task || has_tasks) return OUTCOME_DONE;
  if (!preview_print(&self->job.plan, folder->model, error))
    log_line("no sample: %s", error->message);
  return OUTCOME_DONE;
}

static outcome train_checked(training *self, status *error) {
  endpoint *shown;
  if (!endpoint_start(&shown, self->metrics, 0, error)) return OUTCOME_FAILED;
  if (shown) self->watched = household_create();
  run_folder folder;
  bool is_mirrored = self->job.plan.mirror && service_has_mirror(self->job.plan.mirror, NULL);
  bool claimed = run_folder_claim(&self->job.plan, self->facts, is_mirrored, &folder, error);
  outcome result = claimed ? train_in(self, &folder, error) : OUTCOME_FAILED;
  run_folder_release(&folder);
  endpoint_stop(shown);
  household_destroy(self->watched);
  return result;
}

static outcome train(const arguments *given, status *error) {
  training self = {0};
  outcome result = OUTCOME_WRONG_USAGE;
  if (keys_read(train_options, given->options, "--", &self, error) &&
      endpoint_check(self.metrics, error) && given_job_read(given, &self.job, error) &&
      check_job(&self, error) && pass_on_credentials(&self, error)) {
    result = train_checked(&self, error);
  }
  json_decref(self.facts);
  given_job_clear(&self.job);
  return result;
}

static const command_example examples[] = {
    {"The built-in job", ""},
    {"A small model on your own text, in four stages", "data.text=corpus.txt pipeline.stages=4"},
    {"A LoRA adapter for a model from the Hub",
     "model.path=HuggingFaceTB/SmolLM2-135M-Instruct data.text=chat.jsonl lora.rank=8"},
    {"A job's file, with one key changed", "job.yaml optimizer.lr=3e-4"},
    {NULL},
};

const command train_command = {
    .name = "train",
    .usage = "[JOB.yaml] [key=value ...] [OPTION ...]",
    .summary = "trains a model with a service and workers on this machine",
    .details =
        "Starts a parameter service and one worker for each stage, and trains. Ctrl-C commits and "
        "stops; the same command then resumes. Each key=value overrides a key of the job, as in "
        "pipeline.stages=4. Without JOB.yaml, a built-in job trains a small model on Weighpoint's "
        "own sources in runs/demo, or with data.text=NAME.txt on that file in runs/NAME; with "
        "model.path=OWNER/NAME too, it fine-tunes that model. The options for credentials are for "
        "a job that names its `services`.",
    .options = train_options,
    .settings = job_keys,
    .examples = examples,
    .run = train,
};
