// What `status` prints for people.
#ifndef SERVICES_CLI_STATUS_TABLE_H
#define SERVICES_CLI_STATUS_TABLE_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

// Takes the list that `status --json` prints, and leaves out the services that have an error.
void status_table_print(const json_t *services);

// What follows one service's title.
void status_table_print_service(FILE *stream, const json_t *service, bool has_rows);

#endif
