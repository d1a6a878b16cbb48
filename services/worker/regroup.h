// Copies a job's commits, tensor by tensor, into components with other cuts.
#ifndef SERVICES_WORKER_REGROUP_H
#define SERVICES_WORKER_REGROUP_H

#include "services/worker/commits.h"

// A job's components as the services have them, whatever its cuts. Starts as {0}.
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

// Creates the components of `target`, with `origin`, and gives them every complete commit of the
// source, the newest last. The pipeline is empty at each.
bool regroup_run(team *target, stored_job *source, const json_t *origin, status *error);

#endif
