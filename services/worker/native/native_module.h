// Native models as a module, with each pass's tokens filled in.
#ifndef SERVICES_WORKER_NATIVE_NATIVE_MODULE_H
#define SERVICES_WORKER_NATIVE_NATIVE_MODULE_H

#include "services/worker/job/job.h"
#include "services/worker/workload.h"

typedef struct native_source {
  const job *job;  // NULL for a task of another rank
  const dataset *data;
} native_source;

// As a workload's open_module, with one source for each task, or for the job's only model. The
// models share a device, and those of one shape their activations too.
module *native_module_open(const native_source *sources, size_t count, const workload_stage *stage,
                           device **memory, status *error);

#endif
