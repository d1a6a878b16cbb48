// The job that a command line names with [JOB.yaml] [key=value ...], or else the built-in one.
#ifndef SERVICES_CLI_GIVEN_JOB_H
#define SERVICES_CLI_GIVEN_JOB_H

#include "services/base/buffer.h"
#include "services/cli/command.h"
#include "services/cli/overrides.h"
#include "services/worker/job/job.h"

// Starts as {0}.
typedef struct given_job {
  const char *path;    // of the job's file; NULL for the built-in job
  overrides settings;  // the user's, then those that make the built-in job whole
  job plan;
  buffer *new_text;  // the built-in text, while it is not in `out` yet
} given_job;

// Call given_job_clear after a failure too.
bool given_job_read(const arguments *given, given_job *self, status *error);
void given_job_clear(given_job *self);

#endif
