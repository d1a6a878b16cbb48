// A job's components at version 0.
#ifndef SERVICES_WORKER_CREATION_H
#define SERVICES_WORKER_CREATION_H

#include "services/worker/team.h"

// Creates the component on its service, with commit 0. `origin` becomes its metadata.
bool creation_run(const team *self, const part *target, const json_t *origin, status *error);

#endif
