#include "services/worker/job/job_sources.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/worker/data/hub.h"
#include "services/worker/models/adapter.h"
#include "services/worker/models/folder.h"

#define REVISION_FILE "revision.json"

enum { MAX_BYTE_VOCABULARY = 1024 };  // a model with more was surely trained on other tokens

// For free(), or NULL.
static char *recorded_commit(const job *self, const char *file) {
  json_t *record = safetensors_load_json(self->out, file, &(status){0});
  const char *name = json_string_value(json_object_get(record, "model.path"));
  const char *commit = json_string_value(json_object_get(record, "model.revision"));
  char *copy = name && commit && !strcmp(name, self->model_name) ? memory_string(commit) : NULL;
  json_decref(record);
  return copy;
}

static bool is_supported(const char *folder, status *error) {
  return folder_read_config(folder, &(model_config){0}, error);
}

char *job_fetch_model(const char *name, const char *revision, status *error) {
  return hub_fetch(name, revision, is_supported, error);
}

static bool check_folder(const char *name, status *error) {
  if (!files_exist(name)) {
    return status_fail(error, STATUS_NOT_FOUND,
                       "there is no folder '%s', and a model on the Hugging Face Hub is named "
                       "OWNER/NAME",
                       name);
  }
  if (safetensors_folder_has(name, "config.json")) return true;
  if (safetensors_folder_has(name, JOB_IDENTITY_FILE)) {
    return status_fail(error, STATUS_INVALID, "'%s' is a run, whose result goes to '%s/model'",
                       name, name);
  }
  return !adapter_is_in(name) ||
         status_fail(error, STATUS_INVALID,
                     "'%s' is a LoRA adapter; `weighpoint export RUN OUT --merge` makes a whole "
                     "model of its run",
                     name);
}

bool job_find_model(job *self, status *error) {
  const char *name = self->model_path = self->model_name;
  if (name && hub_is_name(name)) {
    const char *revision = self->model_revision;
    bool follows_main = !revision || !strcmp(revision, "main");
    char *commit = follows_main ? recorded_commit(self, JOB_IDENTITY_FILE) : NULL;
    if (follows_main && !commit) commit = recorded_commit(self, REVISION_FILE);
    self->fetched = job_fetch_model(name, commit ? commit : revision, error);
    free(commit);
    if (!self->fetched) return status_wrap(error, "model.path");
    self->model_path = self->fetched;
    self->model.hub_name = name;
    self->model.hub_revision = self->model_revision = basename(self->fetched);
    return true;
  }
  if (name && !check_folder(name, error)) return status_wrap(error, "model.path");
  return !self->model_revision ||
         status_fail(error, STATUS_INVALID, "model.revision is only for a model on the hub");
}

// Without the note, a resume after the branch has moved is refused with both commits.
void job_keep_revision(const job *self) {
  status ignored;
  if (!self->fetched || safetensors_folder_has(self->out, JOB_IDENTITY_FILE) ||
      safetensors_folder_has(self->out, REVISION_FILE) || !files_make_folder(self->out, &ignored)) {
    return;
  }
  json_t *record =
      json_pack("{ssss}", "model.path", self->model_name, "model.revision", self->model_revision);
  safetensors_save_json(self->out, REVISION_FILE, record, &ignored);
}

bool job_require_text(const job *self, status *error) {
  return (self->text && *self->text) ||
         status_fail(error, STATUS_INVALID, "the job needs 'data.text', the file to learn from");
}

static bool choose_tokenizer(job *self, status *error) {
  prepare_options *prepare = &self->data.prepare;
  const char *folder = self->model_path;
  if (prepare->format == PREPARE_BYTES) return true;
  if (folder && folder_has_tokenizer(folder)) {
    prepare->model_folder = folder;
    prepare->vocabulary = self->model.vocabulary;
    return true;
  }
  if (prepare->format > PREPARE_TEXT || job_has_key(self, "data.columns") ||
      job_has_key(self, "data.encoding")) {
    return status_fail(error, STATUS_INVALID,
                       "data.format, data.columns and data.encoding need a model.path with a "
                       "tokenizer: this model's tokens are the file's bytes as they are");
  }
  if (self->model.vocabulary <= MAX_BYTE_VOCABULARY || !folder ||
      safetensors_folder_has(folder, "tokenizer.json")) {
    return true;
  }
  return status_fail(error, STATUS_INVALID,
                     "the model in '%s' has %" PRId64
                     " tokens but no tokenizer.json: copy its tokenizer's files there, or pass "
                     "data.format=bytes to train it on the file's bytes",
                     folder, self->model.vocabulary);
}

static bool check_bucketing(const job *self, status *error) {
  if (!self->data.prepare.model_folder) {
    return status_fail(error, STATUS_INVALID,
                       "bucketing needs a model.path with a tokenizer: this job's tokens are a "
                       "file's bytes, in windows that all have one length");
  }
  if (json_is_true(keys_lookup(self->document, "data.pack")))
    return status_fail(error, STATUS_INVALID, "give data.pack or bucketing, not both");
  return self->length <= self->bucketing.tokens || !job_has_key(self, "model.context") ||
         status_fail(error, STATUS_INVALID,
                     "bucketing.tokens must be at least model.context, which is %" PRId64,
                     self->length);
}

bool job_choose_tokens(job *self, status *error) {
  return choose_tokenizer(self, error) && (!self->bucketing.tokens || check_bucketing(self, error));
}
