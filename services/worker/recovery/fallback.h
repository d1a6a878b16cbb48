// The older commits that a job keeps while its replicas or mirrors catch up. Each service's copy is
// behind by another amount, and all of them must always have one commit in common.
#ifndef SERVICES_WORKER_RECOVERY_FALLBACK_H
#define SERVICES_WORKER_RECOVERY_FALLBACK_H

#include "services/worker/recovery/survey.h"

// True for the newest commit that is copied on all components, or with none the oldest, and for the
// complete one after it, which is to take its place however slow the copies are.
bool fallback_keeps(const survey *all, int64_t step);

#endif
