// A job's components as the services have them, whatever its cuts.
#ifndef SERVICES_WORKER_RECOVERY_STORED_JOB_H
#define SERVICES_WORKER_RECOVERY_STORED_JOB_H

#include "services/worker/recovery/survey.h"

// Starts as {0}.
typedef struct stored_job {
  survey all;         // by their place in the job; NULL for one that is missing
  client **services;  // likewise
} stored_job;

// The caller clears `result`, also on failure.
bool stored_job_find(const team *owner, const char *name, stored_job *result, status *error);
void stored_job_clear(stored_job *self);

// The newest complete commit, or -1.
int64_t stored_job_step(const stored_job *self);

bool stored_job_delete(const team *owner, const stored_job *self, status *error);

#endif
