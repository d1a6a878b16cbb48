// A training job's components, exported as the model that they are.
#ifndef SERVICES_CLI_EXPORT_JOB_H
#define SERVICES_CLI_EXPORT_JOB_H

#include "services/cli/export_set.h"
#include "services/worker/models/folder.h"

// The identity of the job `name` that made one of the set's components, which the caller owns, or
// NULL if no such job did.
json_t *export_job_identity(const export_set *set, const char *name);

typedef struct export_job_options {
  const char *out;
  bool is_file;
  const char *base;  // in place of the job's model.path
  bool merge;
  folder_content format;  // its type and its shards
} export_job_options;

// Makes the set hold that job's components and no others, and writes its model. On a service of its
// own, it first takes them back to their newest complete commit, as resuming the job would.
bool export_job_write(export_set *set, const json_t *identity, const export_job_options *options,
                      status *error);

#endif
