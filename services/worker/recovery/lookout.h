// A rank's ear at the services during one generation. The crew fails when that is over, so a rank
// does not wait for a partner that hangs once another process has taken its place.
#ifndef SERVICES_WORKER_RECOVERY_LOOKOUT_H
#define SERVICES_WORKER_RECOVERY_LOOKOUT_H

#include "services/worker/team.h"

typedef struct lookout lookout;

// Raises the team's `is_pausing` when `stop` is raised on any rank, or a service is about to end.
// The arguments must outlive it.
lookout *lookout_start(team *owner, const rpc_credentials *credentials, const atomic_bool *stop,
                       status *error);
void lookout_stop(lookout *self);  // accepts NULL

#endif
