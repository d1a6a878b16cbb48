#include <stdio.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/command.h"
#include "services/cli/connection.h"
#include "services/cli/status_table.h"

typedef struct status_settings {
  const char *service;
  rpc_credential_files files;
  bool json;
} status_settings;

static const key status_options[] = {
    CONNECTION_OPTIONS(status_settings),
    {"json", KEY_FLAG, offsetof(status_settings, json),
     .help = "Prints a JSON list, with an object for each service, in place of tables."},
    {NULL},
};

// A message that was cut at its length limit may end within a character.
static json_t *json_message(const char *text) {
  char *plain = memory_string(text);
  json_t *value = json_string(plain);
  for (char *c = plain; !value && *c; c++) {
    if ((unsigned char)*c >= 0x80) *c = '?';
  }
  if (!value) value = json_string(plain);
  free(plain);
  return value;
}

static json_t *json_count(uint64_t count) {
  return count <= INT64_MAX ? json_integer((json_int_t)count) : json_real((double)count);
}

static json_t *describe_commits(const PbComponent *component) {
  json_t *list = json_array();
  for (size_t i = 0; i < component->n_commits; i++) {
    const PbCommitInfo *commit = component->commits[i];
    json_array_append_new(
        list,
        json_pack("{so so sb sb sb sI}", "tag", json_count(commit->tag), "version",
                  json_count(commit->version), "keep", commit->keep, "automatic", commit->automatic,
                  "uncopied", commit->uncopied, "unix_seconds", (json_int_t)commit->unix_seconds));
  }
  return list;
}

static json_t *describe_copies(const PbComponent *component) {
  json_t *list = json_array();
  for (size_t i = 0; i < component->n_copies; i++) {
    const PbCopy *copy = component->copies[i];
    json_array_append_new(
        list, json_pack("{so so? so so so?}", "holder", json_message(copy->holder), "version",
                        copy->exists ? json_count(copy->version) : NULL, "steps_behind",
                        json_count(component->version - copy->version), "seconds_behind",
                        json_count(copy->seconds_behind), "problem",
                        *copy->problem ? json_message(copy->problem) : NULL));
  }
  return list;
}

static json_t *describe_component(const PbComponent *component) {
  const struct {
    const char *name;
    uint64_t value;
  } counts[] = {
      {"version", component->version},
      {"generation", component->generation},
      {"parameters", component->elements},
      {"tensors", component->tensor_count},
      {"state_bytes", component->state_bytes},
      {"stashes", component->stash_count},
      {"stash_bytes", component->stash_bytes},
      {"skipped_steps", component->skipped_steps},
      {"durable_version", component->durable_version},
      {"steps_not_durable",
       component->version - MINIMUM(component->durable_version, component->version)},
      {"seconds_not_durable", component->seconds_not_durable},
  };
  json_t *object = json_pack("{so}", "name", json_message(component->name));
  for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
    json_object_set_new(object, counts[i].name, json_count(counts[i].value));
  }
  const PbDefinition *definition = component->definition;
  bool is_by_step = definition->durability == PB_DURABILITY__DURABILITY_STEP;
  json_t *optimizer = keys_parse(definition->optimizer, "optimizer", &(status){0});
  json_t *failure = *component->commit_error ? json_message(component->commit_error) : NULL;
  json_object_update_new(object, json_pack("{so? ss so so?}", "optimizer", optimizer, "durability",
                                           is_by_step ? "step" : "commit", "commits",
                                           describe_commits(component), "commit_error", failure));
  json_object_set_new(object, "copies", describe_copies(component));
  return object;
}

static void describe_service(const PbListResponse *response, json_t *result) {
  json_t *list = json_array();
  for (size_t i = 0; i < response->n_components; i++) {
    json_array_append_new(list, describe_component(response->components[i]));
  }
  json_object_set_new(result, "components", list);
  if (*response->leader) json_object_set_new(result, "leader", json_message(response->leader));
  if (*response->leader_error) {
    json_object_set_new(result, "leader_error", json_message(response->leader_error));
  }
}

// One service's failure does not hide the others. `error` keeps the last, and earlier ones are
// logged.
static json_t *survey_service(const char *where, const rpc_credential_files *files, status *error) {
  json_t *result = json_pack("{so}", "service", json_message(where));
  status failure;
  connection source;
  PbListRequest request = PB_LIST_REQUEST__INIT;
  PbListResponse *response = NULL;
  bool ok = connection_open(&source, where, files, false, &failure) &&
            connection_ask(&source, &request, (void *)&response, &failure);
  if (connection_close(&source, ok, &failure) && response) {
    describe_service(response, result);
  } else {
    json_object_set_new(result, "error", json_message(failure.message));
    if (error->code) log_line("%s", error->message);
    *error = failure;
  }
  rpc_free(response);
  return result;
}

static outcome show_status(const arguments *given, status *error) {
  status_settings settings;
  if (!keys_read(status_options, given->options, "--", &settings, error)) {
    return OUTCOME_WRONG_USAGE;
  }
  if (!settings.service && !given->word_count) settings.service = CONNECTION_DEFAULT;
  error->code = STATUS_OK;
  json_t *services = json_array();
  if (settings.service)
    json_array_append_new(services, survey_service(settings.service, &settings.files, error));
  for (size_t i = 0; i < given->word_count; i++) {
    json_array_append_new(services, survey_service(given->words[i], &settings.files, error));
  }
  if (settings.json) {
    json_dumpf(services, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    printf("\n");
  } else {
    status_table_print(services);
  }
  json_decref(services);
  if (fflush(stdout)) status_set_errno(error, "cannot write the status");
  return error->code ? OUTCOME_FAILED : OUTCOME_DONE;
}

static const command_example examples[] = {
    {"A service", "127.0.0.1:7070"},
    {"A run, with its commits, for a program to read", "runs/demo --json"},
    {NULL},
};

const command status_command = {
    .name = "status",
    .usage = "[HOST:PORT | DIR ...] [OPTION ...]",
    .summary = "shows the components of services, stores or runs",
    .details =
        "Shows each component of the given services: its version, its memory, and how much "
        "work is not on the disk, a replica or a mirror. A folder is loaded as `serve` would load "
        "it. The exit status is 1 if any of "
        "them cannot be read.",
    .options = status_options,
    .settings = (const key[]){{NULL}},
    .examples = examples,
    .run = show_status,
};
