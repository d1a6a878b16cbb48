// The devices that native models compute on.
#ifndef SERVICES_WORKER_DEVICES_H
#define SERVICES_WORKER_DEVICES_H

#include "services/worker/device_choice.h"

workload_hardware devices_find(bool with_gpus);

// The memory of the smallest GPU, or the job's limit if that is less.
size_t devices_gpu_bytes(const job *settings);

// device_choose, among those.
bool devices_choose(job_device wanted, job_precision precision, int local_rank,
                    device_choice *choice, status *error);

device *devices_open(device_choice choice, int threads, status *error);

// The device for a stage of a job, within the job's limit on memory.
device *devices_open_for(const job *settings, const workload_stage *stage, status *error);

#endif
