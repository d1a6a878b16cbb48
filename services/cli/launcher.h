// A worker's place in its job, from the variables of torchrun, Slurm or Kubernetes.
#ifndef SERVICES_CLI_LAUNCHER_H
#define SERVICES_CLI_LAUNCHER_H

#include "services/worker/worker.h"

// Fills rank, local_rank and local_ranks, given the job and the host. A `rank` that is not negative
// goes before the variables.
bool launcher_place(int64_t rank, worker_options *options, status *error);

// Which of the launcher's processes on this machine this one is; 0 if it does not say.
int launcher_local_rank(void);

#endif
