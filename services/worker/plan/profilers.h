// The two kinds of model, as profiles. Each fills in a profile that has its job, its choice and
// its threads.
#ifndef SERVICES_WORKER_PLAN_PROFILERS_H
#define SERVICES_WORKER_PLAN_PROFILERS_H

#include "services/worker/plan/profile.h"

// From the model's sizes alone. The embedding counts to the first layer, and the head to the last.
bool profile_native(profile *self, status *error);

// Replaces the seconds of that profile by measured ones.
bool profile_time_native(profile *self, status *error);

// Has Python build the job's task and time it. `words` are the job's, as a JSON list.
bool profile_torch(profile *self, json_t *words, status *error);

#endif
