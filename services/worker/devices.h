// The devices that native models compute on.
#ifndef SERVICES_WORKER_DEVICES_H
#define SERVICES_WORKER_DEVICES_H

#include "services/worker/device_choice.h"

workload_hardware devices_find(bool with_gpus);

// The memory of the smallest GPU.
size_t devices_gpu_bytes(void);

// device_choose, among those.
bool devices_choose(job_device wanted, job_precision precision, int local_rank,
                    device_choice *choice, status *error);

device *devices_open(device_choice choice, int threads, status *error);

#endif
