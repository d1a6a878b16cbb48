// The subcommands of `weighpoint`. Each is one file, and one line of the table in main.c.
#ifndef SERVICES_CLI_COMMAND_H
#define SERVICES_CLI_COMMAND_H

#include "services/base/keys.h"

typedef enum outcome {
  OUTCOME_DONE,
  OUTCOME_FAILED,
  OUTCOME_WRONG_USAGE,
  OUTCOME_STOPPED,  // early, on request, and with nothing lost
} outcome;

typedef struct arguments {
  json_t *options;  // --name VALUE as {"name": VALUE}, for keys_read with the prefix "--"
  char **words;     // the others, in order
  size_t word_count;
  char **all;  // as they were given; ends with NULL
} arguments;

typedef struct command_example {
  const char *purpose;
  const char *words;  // what follows the command's name, as a shell takes it
} command_example;

typedef struct command {
  const char *name;
  const char *usage;    // what follows the name
  const char *summary;  // one line
  const char *details;
  const key *options;
  const key *settings;              // the keys of its key=value words; NULL if it takes no words
  const command_example *examples;  // at least one, then {NULL}; tests/docs runs them
  // Fills `error` for any outcome but OUTCOME_DONE.
  outcome (*run)(const arguments *given, status *error);
} command;

extern const command export_command, generate_command, import_command, plan_command,
    prepare_command, report_command, status_command, serve_command, train_command, worker_command;

#endif
