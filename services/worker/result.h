// A finished job's model, from the services to the run's folder.
#ifndef SERVICES_WORKER_RESULT_H
#define SERVICES_WORKER_RESULT_H

#include "services/worker/records/drafts.h"
#include "services/worker/team.h"

// The folder appears whole or not at all.
bool result_write(team *owner, const drafts *fence, status *error);

#endif
