// The table of a job's keys, from which come the parser, the checks, the help and docs/jobs.md.
#ifndef SERVICES_WORKER_JOB_JOB_KEYS_H
#define SERVICES_WORKER_JOB_JOB_KEYS_H

#include "services/worker/job/job.h"

// What the table fills: a job, and the keys that the job holds in another form.
typedef struct job_settings {
  job job;
  json_t *lag, *services;
} job_settings;

extern const key job_keys[];

#endif
