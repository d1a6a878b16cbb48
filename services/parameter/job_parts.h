// The components of one job that a service has, and the commits that they share.
#ifndef SERVICES_PARAMETER_JOB_PARTS_H
#define SERVICES_PARAMETER_JOB_PARTS_H

#include "services/parameter/catalog.h"

// For rpc_free: the answer of a Watch call as of now.
PbWatchResponse *job_parts_survey(catalog *components, const char *job);

// One part's commit, which stays readable whatever the job does.
typedef struct held_part {
  store_hold *hold;
  PbRecord *record;
} held_part;

// The caller clears it, also on failure.
typedef struct held_parts {
  uint64_t step;
  held_part *parts;  // in the request's order
  size_t count;
} held_parts;

// A request for a component holds it as the only part.
bool job_parts_hold(catalog *components, const PbPullModelRequest *request, const waiter *caller,
                    held_parts *result, status *error);
void job_parts_clear(held_parts *self);

#endif
