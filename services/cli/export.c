#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/arguments.h"
#include "services/cli/export_buffers.h"
#include "services/cli/export_job.h"
#include "services/cli/export_set.h"
#include "services/cli/run_folder.h"
#include "services/client/reading.h"

#define USAGE "RUN|COMPONENT... OUT [OPTION ...]"
#define FILE_SUFFIX ".safetensors"
#define DEFAULT_SHARD_SIZE "5G"

// For a component that makes a new commit between the look at its newest and the hold on it.
enum { MOST_TRIES = 20 };

typedef struct export_settings {
  const char *service, *shard_size;
  rpc_credential_files files;
  int type;  // a dtype, or -1
  export_job_options job;
  export_target target;
} export_settings;

#define SETTING(field) offsetof(export_settings, field)

static const key export_options[] = {
    CONNECTION_OPTIONS(export_settings),
    {"dtype", KEY_CHOICE, SETTING(type),
     .choices = (const char *const[]){"fp32", "bf16", "fp16", NULL},
     .help = "The type of the tensors that are written. By default fp32, and a job's frozen "
             "tensors stay as they are. Buffers always do."},
    {"step", KEY_INTEGER, SETTING(job.step), .range = "[0, inf)",
     .help = "The step of one of the commits that a job keeps. By default the newest."},
    {"best", KEY_FLAG, SETTING(job.best),
     .help = "The commit with the lowest val_loss, of a job with `keep_best`."},
    {"task", KEY_TEXT, SETTING(job.task),
     .help = "Whose model is written, for a job with `tasks`."},
    {"merge", KEY_FLAG, SETTING(job.merge),
     .help = "Adds a job's adapters to its model, and writes that whole."},
    {"base", KEY_TEXT, SETTING(job.base),
     .help = "Where the model that a job started from is now. By default its model.path."},
    {"max-shard-size", KEY_TEXT, SETTING(shard_size),
     .help = "A size such as 500M; by default " DEFAULT_SHARD_SIZE
             ". A folder's weights past it are cut into shards, between tensors."},
    {NULL},
};

static bool read_settings(const arguments *given, export_settings *self, status *error) {
  if (!keys_read(export_options, given->options, "--", self, error)) return false;
  if (given->word_count < 2 || !*given->words[given->word_count - 1]) {
    return status_fail(error, STATUS_INVALID, "usage: weighpoint export " USAGE);
  }
  if (self->job.best && self->job.step >= 0) {
    return status_fail(error, STATUS_INVALID, "give --best or --step, not both");
  }
  const char *out = given->words[given->word_count - 1];
  const char *suffix = strrchr(out, '.');
  self->target = (export_target){.path = out,
                                 .is_file = suffix && !strcmp(suffix, FILE_SUFFIX),
                                 .type = self->type < 0 ? DTYPE_FP32 : (dtype)self->type,
                                 .converts = self->type >= 0};
  if (self->target.is_file && self->shard_size) {
    return status_fail(error, STATUS_INVALID, "--max-shard-size is for a folder, not for '%s'",
                       out);
  }
  const char *size = self->shard_size ? self->shard_size : DEFAULT_SHARD_SIZE;
  return arguments_read_size("--max-shard-size", size, &self->target.shard_bytes, error);
}

// For free().
static char *without_slash(const char *word) {
  size_t length = strlen(word);
  return memory_format("%.*s", (int)length - (length && word[length - 1] == '/'), word);
}

// A name stands for its component, or else for those under it.
static bool add_named(export_set *set, const char *word, status *error) {
  char *group = without_slash(word);
  bool ok = export_set_add(set, word, error) ||
            (error->code == STATUS_NOT_FOUND && export_set_add_group(set, group, error));
  free(group);
  return ok;
}

// The first thing given that only a job can have, or NULL.
static const char *find_job_option(const export_job_options *given,
                                   const connection_list *sources) {
  if (given->merge) return "--merge";
  if (given->base) return "--base";
  if (given->task) return "--task";
  if (given->best) return "--best";
  if (given->step >= 0) return "--step";
  return sources->count > 1 ? "a list of services" : NULL;
}

static bool write_present(export_set *set, const export_target *target, status *error) {
  safetensors_content content;
  if (!export_set_content(set, &content, error) || !export_target_write(target, &content, error))
    return false;
  log_line("wrote %" PRId64 " parameters of version %" PRIu64 " to '%s'", set->tensors.elements,
           set->version, target->path);
  return true;
}

static bool export_components(const export_settings *settings, const connection_list *sources,
                              char *const *names, size_t count, status *error) {
  const char *misplaced = find_job_option(&settings->job, sources);
  if (misplaced) {
    return status_fail(error, STATUS_INVALID, "%s is for a job's model, and '%s' is no job",
                       misplaced, names[0]);
  }
  export_set set = {.source = sources->items, .type = settings->target.type};
  for (int tries = 1;; tries++) {
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) ok = add_named(&set, names[i], error);
    bool has_buffers = ok && export_buffers_exist(&set);
    ok = ok && (has_buffers ? export_buffers_write(&set, &settings->target, error)
                            : write_present(&set, &settings->target, error));
    export_set_clear(&set);
    if (ok || !has_buffers || error->code != STATUS_NOT_FOUND || tries == MOST_TRIES) return ok;
  }
}

// A component of that very name comes before a job.
static bool names_a_job(const connection_list *sources, const char *word, const char *name,
                        bool *is_job, status *error) {
  PbDescribeRequest request = PB_DESCRIBE_REQUEST__INIT;
  request.component = (char *)word;
  request.brief = true;
  if (connection_ask(sources->items, &request, NULL, error)) return true;
  reading_source source = {sources->clients, sources->count, name, {CONNECTION_PATIENCE_SECONDS}};
  return error->code == STATUS_NOT_FOUND &&
         (!layout_check_name("job", name, error) || reading_exists(&source, is_job, error));
}

static bool export_names(const export_settings *settings, char *const *names, size_t count,
                         status *error) {
  bool is_new = !files_exist(settings->target.path);
  char *name = without_slash(names[0]);
  connection_list sources;
  bool is_job = false;
  bool ok = connection_open_list(&sources, settings->service, &settings->files, error) &&
            (count > 1 || names_a_job(&sources, names[0], name, &is_job, error)) &&
            (is_job ? export_job_write(&sources, name, &settings->job, &settings->target, error)
                    : export_components(settings, &sources, names, count, error));
  if (!ok && is_new) rmdir(settings->target.path);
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
  export_settings settings = {0};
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
        "the model of its newest complete commit, also while it trains: a native one in Hugging "
        "Face's layout, and of a PyTorch task the tensors that training has changed. For a job on "
        "several services, give --service all of them, with commas. Any other name that is no "
        "component's stands for all under NAME/. Several components are merged, and must be at "
        "one version. Those of a PyTorch model with buffers give their newest commit, with them.",
    .options = export_options,
    .settings = (const key[]){{NULL}},
    .examples = examples,
    .run = export,
};
