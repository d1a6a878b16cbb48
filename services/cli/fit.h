// A job beside this machine, before it runs.
#ifndef SERVICES_CLI_FIT_H
#define SERVICES_CLI_FIT_H

#include "services/worker/plan/needs.h"

// Begins a profile with the job, its device and precision, its threads and its stages' devices.
bool fit_begin(job *plan, profile *model, machine_room *room, status *error);

// For a native job: refuses one that cannot fit. *service_bytes is the `--memory` that leaves room
// for the workers, or 0 if the service will take less than that anyway.
bool fit_check(const job *plan, size_t *service_bytes, status *error);

// Likewise for one of its workers.
bool fit_check_rank(const job *plan, int rank, status *error);

#endif
