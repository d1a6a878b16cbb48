// The native models of a job's tasks, with their data, as one workload.
#ifndef SERVICES_WORKER_NATIVE_NATIVE_TASKS_H
#define SERVICES_WORKER_NATIVE_NATIVE_TASKS_H

#include "services/worker/job/job.h"
#include "services/worker/workload.h"

// For a job without tasks it is native_open. With `describes`, it logs what the data holds.
workload *native_tasks_open(job *settings, buffer *content, bool describes, status *error);

#endif
