// A stage that the host program computes.
#ifndef SERVICES_HOSTED_HOSTED_MODULE_H
#define SERVICES_HOSTED_HOSTED_MODULE_H

#include "services/hosted/weighpoint_rank.h"
#include "services/worker/workload.h"

// `host` must outlive the result.
module *hosted_module_open(const wp_workload *host, const workload_stage *stage, status *error);

// The same bytes as the host sees them, for free().
wp_bytes *hosted_module_states(const module_bytes *states, size_t count);

#endif
