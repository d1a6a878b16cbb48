// A job's `pipeline`, with the defaults that `./run bench convergence` justifies.
#ifndef SERVICES_WORKER_JOB_JOB_PIPELINE_H
#define SERVICES_WORKER_JOB_JOB_PIPELINE_H

#include "services/worker/job/job.h"

// Settles the schedule and what follows from it, once the stages and lr_schedule are known.
// `lag` is that key's value, or NULL.
bool job_settle_pipeline(job *self, const json_t *lag, status *error);

// Whether the job is `async` and names no lag, so that a run that begins on a GPU takes this one.
bool job_leaves_lag_open(const job *self);
int64_t job_gpu_lag(const job *self);

#endif
