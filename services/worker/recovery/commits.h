// Makes a job's commits, and releases those that it no longer keeps.
#ifndef SERVICES_WORKER_RECOVERY_COMMITS_H
#define SERVICES_WORKER_RECOVERY_COMMITS_H

#include "services/worker/recovery/survey.h"

// The options of a job's commit. `metadata` may be NULL, and must outlive them.
PbCommitOptions commits_options(int64_t step, char *metadata);

// Releases the commits from before the newest complete one that the job does not keep, and with
// `also_newer` the incomplete ones after it, which no rank may be making. Of the ranks that call
// it, one does so for all components.
bool commits_prune(const team *self, bool also_newer, status *error);

// Commits a component that is at rest.
bool commits_make(const team *self, part *target, PbCommitOptions *options, status *error);

// Commits this rank's components, which must be at rest, and returns when all ranks have.
bool commits_conclude(const team *self, int64_t step, char *metadata, status *error);

#endif
