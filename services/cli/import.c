#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/update/update.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/command.h"
#include "services/cli/connection.h"
#include "services/cli/import_weights.h"
#include "services/rpc/tensors.h"
#include "services/worker/job/job_document.h"

#define USAGE "FILE|DIR COMPONENT [key=value ...] [OPTION ...]"

typedef struct import_settings {
  const char *service;
  rpc_credential_files files;
  bool skip_other_types;

  json_t *optimizer, *lr_schedule;
  double clip_norm, commit_seconds;
  bool gap_aware, independent;
  int durability;
  int64_t max_staleness;
} import_settings;

#define SETTING(field) offsetof(import_settings, field)

static const key import_options[] = {
    CONNECTION_OPTIONS(import_settings),
    {"skip-other-types", KEY_FLAG, SETTING(skip_other_types),
     .help = "Leaves out, and names, the tensors that are not F32, BF16 or F16."},
    {NULL},
};

static const key import_keys[] = {
    {"optimizer", KEY_TREE, SETTING(optimizer),
     .help = "A mapping: `type`, by default `adamw`, its arguments under PyTorch's names, and "
             "`groups`."},
    {"lr_schedule", KEY_TREE, SETTING(lr_schedule),
     .help = "A mapping: `type`, by default `constant`, and the type's own keys."},
    {"clip_norm", KEY_NUMBER, SETTING(clip_norm), "0", "[0, inf)",
     .help = "The bound on the gradient's norm. 0 does not clip."},
    {"gap_aware", KEY_FLAG, SETTING(gap_aware), "false",
     .help = "Damps each gradient by how far its weight has moved since it was pulled."},
    {"durability", KEY_CHOICE, SETTING(durability), "step",
     .choices = (const char *const[]){"step", "commit", NULL},
     .help = "What survives a crash: each acknowledged step, or the last commit."},
    {"commit_seconds", KEY_NUMBER, SETTING(commit_seconds), "300", "(0, 1e9]",
     .help = "Seconds between commits, for durability=commit."},
    {"independent", KEY_FLAG, SETTING(independent), "false",
     .help = "Whether each client steps on its own, or all share each step."},
    {"max_staleness", KEY_INTEGER, SETTING(max_staleness), "0", "[0, 1e9]",
     .help = "For independent clients: the most steps that may pass between a pull and its step."},
    {NULL},
};

// Returns the document that the settings point into, or NULL.
static json_t *read_settings(const arguments *given, import_settings *settings, status *error) {
  if (!keys_read(import_options, given->options, "--", settings, error)) return NULL;
  if (given->word_count < 2) {
    status_set(error, STATUS_INVALID, "usage: weighpoint import " USAGE);
    return NULL;
  }
  if (strchr(given->words[1], '=')) {
    status_set(error, STATUS_INVALID, "the component's name must come before '%s'",
               given->words[1]);
    return NULL;
  }
  if (!layout_check_name("component", given->words[1], error)) return NULL;
  json_t *document = job_document_read(NULL, given->words + 2, given->word_count - 2, error);
  if (document && keys_read(import_keys, document, "", settings, error)) return document;
  json_decref(document);
  return NULL;
}

// The service checks the optimizer too, but by then a new store would have been made.
static bool check_definition(const import_settings *settings, const layout *tensors,
                             status *error) {
  if (settings->max_staleness && !settings->independent) {
    return status_fail(error, STATUS_INVALID, "max_staleness needs independent=true");
  }
  update_settings wanted = {settings->optimizer, settings->lr_schedule, settings->gap_aware};
  update_plan *plan = update_plan_create(tensors, &wanted, error);
  bool valid = plan != NULL;
  update_plan_destroy(plan);
  return valid;
}

static char *tree_text(const json_t *tree) {
  return tree ? json_dumps(tree, JSON_COMPACT) : memory_string("");
}

static bool create(const import_settings *settings, const import_weights *weights, char *name,
                   status *error) {
  PbDefinition definition = PB_DEFINITION__INIT;
  definition.tensors = tensors_from_layout(&weights->tensors);
  definition.n_tensors = weights->tensors.count;
  definition.optimizer = tree_text(settings->optimizer);
  definition.lr_schedule = tree_text(settings->lr_schedule);
  definition.clip_norm = settings->clip_norm;
  definition.gap_aware = settings->gap_aware;
  definition.durability = (PbDurability)settings->durability;
  definition.commit_seconds = settings->commit_seconds;
  definition.independent = settings->independent;
  definition.max_staleness = (uint32_t)settings->max_staleness;
  PbCreateRequest message = PB_CREATE_REQUEST__INIT;
  message.component = name;
  message.definition = &definition;
  message.dtype = (PbDtype)weights->type;

  connection target;
  client_request request = {&message, .send = {weights->pieces, weights->tensors.count}};
  bool ok = connection_open(&target, settings->service, &settings->files, true, error) &&
            client_call(target.client, &request, NULL, error);
  free((void *)definition.tensors);
  free(definition.optimizer);
  free(definition.lr_schedule);
  return connection_close(&target, ok, error);
}

static outcome import_from(const char *path, char *name, const import_settings *settings,
                           import_weights *weights, status *error) {
  if (!import_weights_open(weights, path, settings->skip_other_types, error)) return OUTCOME_FAILED;
  if (!check_definition(settings, &weights->tensors, error)) return OUTCOME_WRONG_USAGE;
  if (!create(settings, weights, name, error)) return OUTCOME_FAILED;
  log_line("imported %" PRId64 " parameters as '%s'", weights->tensors.elements, name);
  return OUTCOME_DONE;
}

static outcome import(const arguments *given, status *error) {
  import_settings settings;
  json_t *document = read_settings(given, &settings, error);
  if (!document) return OUTCOME_WRONG_USAGE;
  import_weights weights;
  outcome result = import_from(given->words[0], given->words[1], &settings, &weights, error);
  import_weights_close(&weights);
  json_decref(document);
  return result;
}

static const command_example examples[] = {
    {"Into the service on this machine, with an optimizer",
     "model/ base optimizer.type=adamw optimizer.lr=1e-4"},
    {"Into a store that no service has open", "weights.safetensors base --service ./store"},
    {NULL},
};

const command import_command = {
    .name = "import",
    .usage = USAGE,
    .summary = "makes a component from safetensors",
    .details =
        "Makes a new component, at version 0, from a safetensors file, or from a folder with "
        "model.safetensors or with shards and their index. A name that is taken is refused. If "
        "--service is a path with no store, such as ./store, one is made there.",
    .options = import_options,
    .settings = import_keys,
    .examples = examples,
    .run = import,
};
