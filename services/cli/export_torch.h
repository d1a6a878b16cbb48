// What training has changed in a PyTorch model: its trained parameters, and the buffers that differ
// from a new model's. Only the task's code knows the rest, and a service is not trusted to name
// code that runs.
#ifndef SERVICES_CLI_EXPORT_TORCH_H
#define SERVICES_CLI_EXPORT_TORCH_H

#include "services/cli/export_target.h"
#include "services/client/reading.h"
#include "services/worker/recovery/states.h"

// `commit` is open in fp32, and `states` are its stages'.
bool export_torch_write(reading *commit, const state_list *states, const export_target *target,
                        status *error);

#endif
