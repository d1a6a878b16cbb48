// Resuming with another pipeline: a job's commits are moved into the components of its new cuts.
//
// They are first copied to a job of the name NAME~recut, and from there to the job's own name. So
// after a crash at any point, one of the two has them all.
#ifndef SERVICES_WORKER_RECOVERY_RECUT_H
#define SERVICES_WORKER_RECOVERY_RECUT_H

#include "services/worker/team.h"

// For one rank, while the others wait. It leaves alone a job that has this pipeline already, and
// one that cannot be resumed. Unless the job `has_begun`, untrained components just go.
bool recut_run(team *owner, const json_t *identity, bool has_begun, status *error);

#endif
