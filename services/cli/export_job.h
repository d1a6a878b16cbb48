// One complete commit of a training job, exported as the model that it is.
#ifndef SERVICES_CLI_EXPORT_JOB_H
#define SERVICES_CLI_EXPORT_JOB_H

#include "services/client/reading.h"
#include "services/worker/models/folder.h"

typedef struct export_job_options {
  const char *out;
  bool is_file;
  const char *base;  // in place of the job's model.path
  bool merge;
  folder_content format;  // its type and its shards
  const char *task;       // or NULL
  const uint64_t *step;   // NULL for the newest
} export_job_options;

// Logs what it wrote.
bool export_job_write(const reading_source *source, const export_job_options *options,
                      status *error);

#endif
