// For keys that people bring from other trainers, and which no spelling leads to ours.
#ifndef SERVICES_WORKER_JOB_JOB_HINTS_H
#define SERVICES_WORKER_JOB_JOB_HINTS_H

#include <jansson.h>

#include "services/base/status.h"

// Refuses such a key with the name of ours.
bool job_refuse_foreign_keys(const json_t *document, status *error);

#endif
