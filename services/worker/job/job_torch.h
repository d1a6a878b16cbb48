// What is particular to a job whose model is PyTorch's.
#ifndef SERVICES_WORKER_JOB_JOB_TORCH_H
#define SERVICES_WORKER_JOB_JOB_TORCH_H

#include "services/worker/job/job.h"

// For a job that has a `model.task`, in place of the checks of a native model and its data.
bool job_torch_settle(job *self, status *error);

// For any other job.
bool job_torch_refuse_keys(const job *self, status *error);

// Whether a key is only for native models and their data.
bool job_torch_ignores(const char *name);

#endif
