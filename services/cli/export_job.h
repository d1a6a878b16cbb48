// One complete commit of a training job, exported as the model that it is.
#ifndef SERVICES_CLI_EXPORT_JOB_H
#define SERVICES_CLI_EXPORT_JOB_H

#include "services/cli/connection.h"
#include "services/cli/export_target.h"

typedef struct export_job_options {
  const char *base;  // in place of the job's model.path
  const char *task;  // or NULL
  bool merge, best;
  int64_t step;  // or -1
} export_job_options;

// Logs what it wrote.
bool export_job_write(const connection_list *sources, const char *name,
                      const export_job_options *options, const export_target *target,
                      status *error);

#endif
