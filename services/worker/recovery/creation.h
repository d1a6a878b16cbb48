// A job's components as it defines them, and as they are at version 0.
#ifndef SERVICES_WORKER_RECOVERY_CREATION_H
#define SERVICES_WORKER_RECOVERY_CREATION_H

#include "services/worker/team.h"

// A component's origin is its definition's metadata: the job's identity, precision and cuts.
json_t *creation_origin(const team *self, const json_t *identity);

// Refuses an origin that this job cannot resume, and takes its precision.
bool creation_check_origin(team *self, const json_t *origin, const json_t *identity,
                           const char *whose, status *error);

// Whether it has this job's cuts and schedule too.
bool creation_has_pipeline(const team *self, const json_t *origin, const json_t *identity);

// Whether it is what a job's start left, and holds no training.
bool creation_is_unused(const PbComponent *found);

// For rpc_free.
PbDefinition *creation_define(const team *self, const part *target, const json_t *origin);

// Creates the component on its service, with commit 0.
bool creation_run(const team *self, const part *target, const json_t *identity, status *error);

#endif
