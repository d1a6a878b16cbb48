// The lines of `status` that say how much work is at risk.
#ifndef SERVICES_CLI_STATUS_RISK_H
#define SERVICES_CLI_STATUS_RISK_H

#include <jansson.h>
#include <stdio.h>

// `service` is an element of the list that `status --json` prints.
void status_risk_print(FILE *stream, const json_t *service);

#endif
