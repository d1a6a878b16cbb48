#include <stdio.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/command.h"
#include "services/cli/connection.h"
#include "services/cli/status_survey.h"
#include "services/cli/status_table.h"
#include "services/cli/status_watch.h"

typedef struct status_settings {
  const char *service;
  rpc_credential_files files;
  bool json, watch;
  double interval;
} status_settings;

static const key status_options[] = {
    CONNECTION_OPTIONS(status_settings),
    {"json", KEY_FLAG, offsetof(status_settings, json),
     .help = "Prints a JSON list, with an object for each service, in place of tables."},
    {"watch", KEY_FLAG, offsetof(status_settings, watch),
     .help = "Keeps showing them, with a run's step, loss and speed, until Ctrl-C. It waits for "
             "what is not running, and loads no folder. Into a pipe, or with --json, it prints a "
             "line each time."},
    {"interval", KEY_NUMBER, offsetof(status_settings, interval), "2", "[0.01, 86400]",
     .help = "Seconds between the looks of --watch."},
    {NULL},
};

// One service's failure does not hide the others. `error` keeps the last, and earlier ones are
// logged.
static outcome show_once(const watch_options *options, status *error) {
  error->code = STATUS_OK;
  json_t *services = json_array();
  for (size_t i = 0; i < options->count; i++) {
    status failure;
    json_t *found = status_survey(options->places[i], options->files, false, &failure);
    json_array_append_new(services, found);
    if (!json_object_get(found, "error")) continue;
    if (error->code) log_at(LOG_ERROR, "%s", error->message);
    *error = failure;
  }
  if (options->json) {
    json_dumpf(services, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    printf("\n");
  } else {
    status_table_print(services);
  }
  json_decref(services);
  if (fflush(stdout)) status_set_errno(error, "cannot write the status");
  return error->code ? OUTCOME_FAILED : OUTCOME_DONE;
}

static outcome show_status(const arguments *given, status *error) {
  status_settings settings;
  if (!keys_read(status_options, given->options, "--", &settings, error)) {
    return OUTCOME_WRONG_USAGE;
  }
  if (!settings.watch && json_object_get(given->options, "interval")) {
    status_set(error, STATUS_INVALID, "--interval needs --watch");
    return OUTCOME_WRONG_USAGE;
  }
  if (!settings.service && !given->word_count) settings.service = CONNECTION_DEFAULT;
  const char **places = NULL;
  size_t count = 0;
  if (settings.service) memory_append(places, count) = settings.service;
  for (size_t i = 0; i < given->word_count; i++) memory_append(places, count) = given->words[i];
  watch_options options = {places, count, &settings.files, settings.interval, settings.json};
  outcome result = (settings.watch ? status_watch : show_once)(&options, error);
  free((void *)places);
  return result;
}

static const command_example examples[] = {
    {"A service", "127.0.0.1:7070"},
    {"A run, with its commits, for a program to read", "runs/demo --json"},
    {"A run as it trains", "runs/demo --watch"},
    {NULL},
};

const command status_command = {
    .name = "status",
    .usage = "[HOST:PORT | DIR ...] [OPTION ...]",
    .summary = "shows the components of services, stores or runs",
    .details =
        "Shows each component of the given services: its version, its memory, and how much "
        "work is not on the disk, a replica or a mirror. A folder is loaded as `serve` would load "
        "it. The exit status is 1 if any of them cannot be read.",
    .options = status_options,
    .settings = (const key[]){{NULL}},
    .examples = examples,
    .run = show_status,
};
