#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/arguments.h"
#include "services/cli/export_best.h"
#include "services/cli/export_job.h"
#include "services/cli/export_set.h"
#include "services/cli/run_folder.h"

#define USAGE "RUN|COMPONENT... OUT [OPTION ...]"
#define FILE_SUFFIX ".safetensors"
#define DEFAULT_SHARD_SIZE "5G"

typedef struct export_settings {
  const char *service, *shard_size, *base, *task;
  bool merge, best;
  int64_t step;  // or -1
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
    {"step", KEY_INTEGER, offsetof(export_settings, step), .range = "[0, inf)",
     .help = "The step of one of the commits that a job keeps. By default the newest."},
    {"best", KEY_FLAG, offsetof(export_settings, best),
     .help = "The commit with the lowest val_loss, of a job with `keep_best`."},
    {"task", KEY_TEXT, offsetof(export_settings, task),
     .help = "Whose model is written, for a job with `tasks`."},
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
  if (self->best && self->step >= 0) {
    return status_fail(error, STATUS_INVALID, "give --best or --step, not both");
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

// A name stands for its component, or else for those under it.
static bool add_named(export_set *set, const char *word, const char *group, status *error) {
  return export_set_add(set, word, error) ||
         (error->code == STATUS_NOT_FOUND && export_set_add_group(set, group, error));
}

// For free().
static char *without_slash(const char *word) {
  size_t length = strlen(word);
  return memory_format("%.*s", (int)length - (length && word[length - 1] == '/'), word);
}

static bool write_weights(const export_settings *settings, export_set *set, status *error) {
  safetensors_content content;
  if (!export_set_content(set, &content, error)) return false;
  return settings->is_file
             ? safetensors_write_file(settings->out, &content, error)
             : safetensors_write_folder(settings->out, &content, settings->shard_bytes, error);
}

static dtype written_type(const export_settings *settings) {
  return settings->type < 0 ? DTYPE_FP32 : (dtype)settings->type;
}

static bool export_components(const export_settings *settings, const connection_list *sources,
                              char *const *names, size_t count, status *error) {
  if (settings->merge || settings->base || settings->task || settings->best ||
      settings->step >= 0 || sources->count > 1) {
    return status_fail(
        error, STATUS_INVALID,
        "--merge and --base are for a job's model, as are --step, --best, --task and several "
        "services, and '%s' is no job",
        names[0]);
  }
  export_set set = {.source = sources->items, .type = written_type(settings)};
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    char *group = without_slash(names[i]);
    ok = add_named(&set, names[i], group, error);
    free(group);
  }
  ok = ok && write_weights(settings, &set, error);
  if (ok) {
    log_line("wrote %" PRId64 " parameters of version %" PRIu64 " to '%s'", set.tensors.elements,
             set.version, settings->out);
  }
  export_set_clear(&set);
  return ok;
}

static bool export_model(const export_settings *settings, const connection_list *sources,
                         const reading_source *source, status *error) {
  int64_t chosen = settings->step;
  if (settings->best && !export_best_step(sources, source->job, &chosen, error)) return false;
  uint64_t step = (uint64_t)chosen;
  export_job_options options = {settings->out,
                                settings->is_file,
                                settings->base,
                                settings->merge,
                                .format = {.converts = settings->type >= 0,
                                           .type = written_type(settings),
                                           .shard_bytes = settings->shard_bytes},
                                .task = settings->task,
                                .step = chosen >= 0 ? &step : NULL};
  return export_job_write(source, &options, error);
}

// A component of that very name comes before a job.
static bool names_a_job(const connection *first, const char *word, reading_source source,
                        bool *is_job, status *error) {
  PbDescribeRequest request = PB_DESCRIBE_REQUEST__INIT;
  request.component = (char *)word;
  request.brief = true;
  if (connection_ask(first, &request, NULL, error)) return true;
  source.limits.timeout_seconds = CONNECTION_PATIENCE_SECONDS;
  return error->code == STATUS_NOT_FOUND &&
         (!layout_check_name("job", source.job, error) || reading_exists(&source, is_job, error));
}

static bool export_names(const export_settings *settings, char *const *names, size_t count,
                         status *error) {
  bool is_new = !files_exist(settings->out);
  connection_list sources;
  bool ok = connection_open_list(&sources, settings->service, &settings->files, error);
  char *name = without_slash(names[0]);
  reading_source source = {sources.clients, sources.count, name};
  bool is_job = false;
  ok = ok && (count > 1 || names_a_job(sources.items, names[0], source, &is_job, error)) &&
       (is_job ? export_model(settings, &sources, &source, error)
               : export_components(settings, &sources, names, count, error));
  if (!ok && is_new) rmdir(settings->out);
  free(name);
  return connection_close_list(&sources, ok, error);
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

static const command_example examples[] = {
    {"A run's newest model, as a Hugging Face folder", "runs/demo newest/"},
    {"A component of the service on this machine, as one file",
     "base base.safetensors --dtype bf16"},
    {NULL},
};

const command export_command = {
    .name = "export",
    .usage = USAGE,
    .summary = "writes a run's model, or components' weights, as safetensors",
    .details =
        "Writes true weights to OUT, which is a file if it ends in " FILE_SUFFIX
        " and otherwise a folder. Nothing is overwritten. A run's folder or a job's name gives "
        "the Hugging Face model of its newest complete commit, also while it trains; for a job on "
        "several services, give --service all of them, with commas. Any other name that is no "
        "component's stands for all "
        "under NAME/. Several components are merged, and must be at one version.",
    .options = export_options,
    .settings = (const key[]){{NULL}},
    .examples = examples,
    .run = export,
};
