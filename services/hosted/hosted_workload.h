// The host program's model and data, as a workload.
#ifndef SERVICES_HOSTED_HOSTED_WORKLOAD_H
#define SERVICES_HOSTED_HOSTED_WORKLOAD_H

#include "services/hosted/weighpoint_rank.h"
#include "services/worker/job/job.h"
#include "services/worker/workload.h"

// Checks the description, and fits the job's length to it. `host` must outlive the result.
workload *hosted_workload_open(const wp_workload *host, job *settings, status *error);

#endif
