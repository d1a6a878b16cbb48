// A job's `optimizer` and `lr_schedule`, in the form that kernels/update takes.
#ifndef SERVICES_WORKER_JOB_JOB_OPTIMIZER_H
#define SERVICES_WORKER_JOB_JOB_OPTIMIZER_H

#include "services/worker/job/job.h"

// Fills in their defaults, and has kernels/update check them.
bool job_settle_optimizer(job *self, status *error);

// Again, once the data has settled `steps` and `steps_per_epoch`.
bool job_refit_schedule(job *self, status *error);

#endif
