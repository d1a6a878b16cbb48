// Where, and in which precision, a process computes.
#ifndef SERVICES_WORKER_DEVICES_H
#define SERVICES_WORKER_DEVICES_H

#include "services/worker/job.h"

typedef struct device_choice {
  int gpu;  // -1 for the CPU
  dtype precision;
} device_choice;

// Settles `auto`. A machine's processes take its GPUs in turn.
bool devices_choose(job_device wanted, job_precision precision, int local_rank,
                    device_choice *choice, status *error);

device *devices_open(device_choice choice, int threads, status *error);

#endif
