// A job beside this machine, before it runs.
#ifndef SERVICES_CLI_FORECAST_H
#define SERVICES_CLI_FORECAST_H

#include "services/worker/plan/needs.h"

// Begins a profile with the job, its device and precision, and its stages' devices.
bool forecast_begin(job *plan, profile *model, machine_room *room, status *error);

// The devices that one replica has here: GPUs, or else processors.
int forecast_devices(const profile *model, const machine_room *room);

// For a native job: refuses one that cannot fit. *service_bytes is the `--memory` that leaves room
// for the workers, or 0 if the service will take less than that anyway.
bool forecast_check(const job *plan, size_t *service_bytes, status *error);

#endif
