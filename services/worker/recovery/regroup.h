// Copies a job's commits, tensor by tensor, into components with other cuts.
#ifndef SERVICES_WORKER_RECOVERY_REGROUP_H
#define SERVICES_WORKER_RECOVERY_REGROUP_H

#include "services/worker/recovery/stored_job.h"

// Creates the components of `target`, with `origin`, and gives them every complete commit of the
// source, the newest last. The pipeline is empty at each.
bool regroup_run(team *target, stored_job *source, const json_t *origin, status *error);

#endif
