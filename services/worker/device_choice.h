// Where, and in which precision, a process computes.
#ifndef SERVICES_WORKER_DEVICE_CHOICE_H
#define SERVICES_WORKER_DEVICE_CHOICE_H

#include "services/worker/job/job.h"
#include "services/worker/workload.h"

typedef struct device_choice {
  int gpu;  // -1 for the CPU
  dtype precision;
} device_choice;

// Settles `auto`. A machine's processes take its GPUs in turn.
bool device_choose(const workload_hardware *present, job_device wanted, job_precision precision,
                   int local_rank, device_choice *choice, status *error);

#endif
