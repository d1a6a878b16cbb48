#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/arguments.h"
#include "services/cli/export_job.h"
#include "services/cli/run_folder.h"

#define USAGE "RUN|COMPONENT... OUT [OPTION ...]"
#define FILE_SUFFIX ".safetensors"
#define DEFAULT_SHARD_SIZE "5G"

typedef struct export_settings {
  const char *service, *shard_size, *base;
  bool merge;
  rpc_credential_files files;
  int type;  // a dtype, or -1

  const char *out;
  bool is_file;
  size_t shard_bytes;
} export_settings;

static const key export_options[] = {
    CONNECTION_OPTIONS(export_settings),
    {"dtype", KEY_CHOICE, offsetof(export_settings, type),
     .choices = (const char *const[]){"fp32", "bf16", "fp16", NULL},
     .help = "The type of the tensors that are written. By default fp32, and a job's frozen "
             "tensors stay as they are."},
    {"merge", KEY_FLAG, offsetof(export_settings, merge),
     .help = "Adds a job's adapters to its model, and writes that whole."},
    {"base", KEY_TEXT, offsetof(export_settings, base),
     .help = "Where the model that a job started from is now. By default its model.path."},
    {"max-shard-size", KEY_TEXT, offsetof(export_settings, shard_size),
     .help = "A size such as 500M; by default " DEFAULT_SHARD_SIZE
             ". A folder's weights past it are cut into shards, between tensors."},
    {NULL},
};

static bool read_settings(const arguments *given, export_settings *self, status *error) {
  if (!keys_read(export_options, given->options, "--", self, error)) return false;
  if (given->word_count < 2 || !*given->words[given->word_count - 1]) {
    return status_fail(error, STATUS_INVALID, "usage: weighpoint export " USAGE);
  }
  self->out = given->words[given->word_count - 1];
  const char *suffix = strrchr(self->out, '.');
  self->is_file = suffix && !strcmp(suffix, FILE_SUFFIX);
  if (self->is_file && self->shard_size) {
    return status_fail(error, STATUS_INVALID, "--max-shard-size is for a folder, not for '%s'",
                       self->out);
  }
  const char *size = self->shard_size ? self->shard_size : DEFAULT_SHARD_SIZE;
  return arguments_read_size("--max-shard-size", size, &self->shard_bytes, error);
}

static bool write_weights(const export_settings *settings, export_set *set, status *error) {
  if (settings->merge || settings->base) {
    return status_fail(error, STATUS_INVALID, "--merge and --base are for a job's model");
  }
  safetensors_content content;
  if (!export_set_content(set, &content, error)) return false;
  return settings->is_file
             ? safetensors_write_file(settings->out, &content, error)
             : safetensors_write_folder(settings->out, &content, settings->shard_bytes, error);
}

// `identity` is NULL for weights alone.
static bool write_out(const export_settings *settings, export_set *set, const json_t *identity,
                      status *error) {
  export_job_options options = {settings->out, settings->is_file, settings->base, settings->merge,
                                .format = {.converts = settings->type >= 0,
                                           .type = set->type,
                                           .shard_bytes = settings->shard_bytes}};
  bool is_new = !files_exist(settings->out);
  bool ok = identity ? export_job_write(set, identity, &options, error)
                     : write_weights(settings, set, error);
  if (!ok && is_new) rmdir(settings->out);
  return ok;
}

// A name stands for its component, or else for those under it, which may be a job's. `identity`
// then gets that job's, unless it is NULL.
static bool add_named(export_set *set, const char *word, json_t **identity, status *error) {
  if (export_set_add(set, word, error)) return true;
  if (error->code != STATUS_NOT_FOUND) return false;
  size_t length = strlen(word);
  char *group = memory_format("%.*s", (int)length - (length && word[length - 1] == '/'), word);
  bool ok = export_set_add_group(set, group, error);
  if (ok && identity) *identity = export_job_identity(set, group);
  free(group);
  return ok;
}

static bool export_names(const export_settings *settings, char *const *names, size_t count,
                         status *error) {
  connection source;
  export_set set = {.source = &source,
                    .type = settings->type < 0 ? DTYPE_FP32 : (dtype)settings->type};
  json_t *identity = NULL;
  bool ok = connection_open(&source, settings->service, &settings->files, false, error);
  for (size_t i = 0; ok && i < count; i++) {
    ok = add_named(&set, names[i], count == 1 ? &identity : NULL, error);
  }
  ok = ok && write_out(settings, &set, identity, error);
  if (ok) {
    log_line("wrote %" PRId64 " parameters of version %" PRIu64 " to '%s'", set.tensors.elements,
             set.version, settings->out);
  }
  json_decref(identity);
  export_set_clear(&set);
  return connection_close(&source, ok, error);
}

static bool export_run(export_settings *settings, const char *folder, status *error) {
  json_t *identity = run_folder_read_identity(folder, error);
  if (!identity) return false;
  char *group = memory_format("%s/", json_string_value(json_object_get(identity, "name")));
  if (!settings->service) settings->service = folder;
  bool ok = export_names(settings, &group, 1, error);
  free(group);
  json_decref(identity);
  return ok;
}

static outcome export(const arguments *given, status *error) {
  export_settings settings;
  if (!read_settings(given, &settings, error)) return OUTCOME_WRONG_USAGE;
  const char *first = given->words[0];
  size_t count = given->word_count - 1;
  if (count == 1 && run_folder_exists(first)) {
    return export_run(&settings, first, error) ? OUTCOME_DONE : OUTCOME_FAILED;
  }
  if (!settings.service && service_has_store(first)) {
    status_set(error, STATUS_INVALID,
               "'%s' is a store, not a run: name its components, and add --service %s", first,
               first);
    return OUTCOME_WRONG_USAGE;
  }
  if (export_names(&settings, given->words, count, error)) return OUTCOME_DONE;
  if (!settings.service && error->code == STATUS_UNAVAILABLE) {
    status_add_context(error, "'%s' is not a run's folder, so it is taken for a component", first);
  }
  return OUTCOME_FAILED;
}

const command export_command = {
    .name = "export",
    .usage = USAGE,
    .summary = "writes a run's model, or components' weights, as safetensors",
    .details =
        "Writes true weights to OUT, which is a file if it ends in " FILE_SUFFIX
        " and otherwise a folder. Nothing is overwritten. A stopped run's folder gives the Hugging "
        "Face model of its newest complete commit. A name that is no component's stands for all "
        "under NAME/, such as a job's. Several components are merged, and must be at one version.",
    .options = export_options,
    .settings = (const key[]){{NULL}},
    .run = export,
};
