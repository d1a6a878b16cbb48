#include "services/worker/devices.h"

#include <math.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"

workload_hardware devices_find(bool with_gpus) {
  workload_hardware found = {.cpu_has_bf16 = cpu_has_bf16()};
  if (with_gpus) found.gpus = cuda_device_count(&found.why_no_gpu);
  return found;
}

static size_t limit_of(const job *settings) {
  return (size_t)ceil(settings->gpu_memory_gib * 0x1p30);
}

size_t devices_gpu_bytes(const job *settings) {
  size_t present = cuda_least_memory(), limit = limit_of(settings);
  return limit && limit < present ? limit : present;
}

bool devices_choose(job_device wanted, job_precision precision, int local_rank,
                    device_choice *choice, status *error) {
  workload_hardware present = devices_find(wanted != JOB_DEVICE_CPU);
  return device_choose(&present, wanted, precision, local_rank, choice, error);
}

device *devices_open(device_choice choice, int threads, status *error) {
  return choice.gpu < 0 ? cpu_open(choice.precision, threads, error)
                        : cuda_open(choice.precision, choice.gpu, error);
}

device *devices_open_for(const job *settings, const workload_stage *stage, status *error) {
  device *opened =
      devices_open((device_choice){stage->gpu, stage->precision}, stage->threads, error);
  if (opened && stage->gpu >= 0) cuda_limit_memory(opened, limit_of(settings));
  return opened;
}
