// Where a run stands, from the files in its folder.
#ifndef SERVICES_CLI_STATUS_RUN_H
#define SERVICES_CLI_STATUS_RUN_H

#include <jansson.h>
#include <stdio.h>

// NULL if the folder is not a run's.
json_t *status_run_read(const char *out);

// One line about that.
void status_run_print(FILE *stream, const json_t *run);

#endif
