// The command line after the subcommand's name.
#ifndef SERVICES_CLI_ARGUMENTS_H
#define SERVICES_CLI_ARGUMENTS_H

#include "services/cli/command.h"

// `words` ends with NULL and must outlive the result, which is cleared after a failure too.
bool arguments_parse(const command *chosen, char **words, arguments *result, status *error);
void arguments_clear(arguments *self);

// The words of `[JOB.yaml] [key=value ...]`.
typedef struct job_words {
  const char *path;  // NULL if there is none
  char **overrides;
  size_t override_count;
} job_words;

job_words arguments_job_words(const arguments *self);

// Reads a number of bytes such as 8G, 512MiB or 1.5g. `option` is for the message.
bool arguments_read_size(const char *option, const char *text, size_t *bytes, status *error);

#endif
