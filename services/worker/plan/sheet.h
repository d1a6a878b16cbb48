// What `weighpoint plan` prints.
#ifndef SERVICES_WORKER_PLAN_SHEET_H
#define SERVICES_WORKER_PLAN_SHEET_H

#include <stdio.h>

#include "services/worker/plan/needs.h"

// The job as it is, and then the best placement on so many devices, if that is a better one.
bool sheet_print(FILE *stream, const profile *model, int devices, const machine_room *room,
                 status *error);

#endif
