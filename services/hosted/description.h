// Reads a wp_workload's description.
#ifndef SERVICES_HOSTED_DESCRIPTION_H
#define SERVICES_HOSTED_DESCRIPTION_H

#include "services/worker/job/job.h"
#include "services/worker/workload.h"

// Fills the workload's partition, identity, description and counts, which the caller clears on
// failure too, and adds the hidden matrices' names to an object as keys.
bool description_read(const char *text, const job *settings, workload *result,
                      json_t *hidden_matrices, status *error);

#endif
