// The `tasks` of a job: their table, and for native models a job of its own for each.
#ifndef SERVICES_WORKER_JOB_JOB_TASKS_H
#define SERVICES_WORKER_JOB_JOB_TASKS_H

#include "services/worker/job/job.h"

// Fills the table, sets the ranks, and refuses the keys that do not go with tasks.
bool job_tasks_settle(job *self, status *error);

// For native models, once all else is settled: fills `task_jobs`.
bool job_tasks_derive(job *self, status *error);

void job_tasks_clear(job *self);

#endif
