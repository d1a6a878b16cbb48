// A training job's components, exported as the model that they are.
#ifndef SERVICES_CLI_EXPORT_JOB_H
#define SERVICES_CLI_EXPORT_JOB_H

#include "services/cli/export_set.h"
#include "services/worker/models/model.h"

// The identity of the job `name` that made one of the set's components, which the caller owns, or
// NULL if no such job did.
json_t *export_job_identity(const export_set *set, const char *name);

// Makes the set hold that job's components and no others. On a service of its own, it takes them
// back to their newest complete commit, as resuming the job would.
bool export_job_gather(export_set *set, const json_t *identity, model_config *config,
                       status *error);

// Writes the configuration and the tokenizer beside weights of that type.
bool export_job_describe(const char *folder, const model_config *config, dtype type, status *error);

#endif
