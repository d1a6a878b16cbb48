// What a job has noted in its commits.
#ifndef SERVICES_CLI_EXPORT_COMMITS_H
#define SERVICES_CLI_EXPORT_COMMITS_H

#include "services/cli/connection.h"
#include "services/worker/recovery/states.h"

// The commit that a job with `keep_best` ranks first.
bool export_commits_best(const connection_list *sources, const char *name, uint64_t *step,
                         status *error);

// The first replica's state of each stage. STATUS_NOT_FOUND if the job has released that commit.
// The caller clears `result`, also on failure.
bool export_commits_states(const connection_list *sources, const char *name, uint64_t step,
                           size_t stages, state_list *result, status *error);

#endif
