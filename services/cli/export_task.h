// One task's model among the components of a job's commit.
#ifndef SERVICES_CLI_EXPORT_TASK_H
#define SERVICES_CLI_EXPORT_TASK_H

#include "services/client/reading.h"
#include "services/worker/models/model.h"

// Whether the job has `tasks`.
bool export_task_exists(const json_t *identity);

// Refuses a task that the job lacks, and NULL if the job has tasks.
bool export_task_check(const json_t *identity, const char *task, status *error);

typedef struct export_task {
  model_partition *partition;  // with the model's own names; the caller clears it
  size_t *parts;  // [MODULE_MAX_COMPONENTS]: where each of its components is in the commit
} export_task;

// Makes the job's config the task's.
bool export_task_find(const reading *commit, const json_t *identity, const char *task,
                      model_config *config, const export_task *result, status *error);

#endif
