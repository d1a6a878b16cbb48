#include "services/worker/devices.h"

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"

workload_hardware devices_find(bool with_gpus) {
  workload_hardware found = {.cpu_has_bf16 = cpu_has_bf16()};
  if (with_gpus) found.gpus = cuda_device_count(&found.why_no_gpu);
  return found;
}

size_t devices_gpu_bytes(void) { return cuda_least_memory(); }

bool devices_choose(job_device wanted, job_precision precision, int local_rank,
                    device_choice *choice, status *error) {
  workload_hardware present = devices_find(wanted != JOB_DEVICE_CPU);
  return device_choose(&present, wanted, precision, local_rank, choice, error);
}

device *devices_open(device_choice choice, int threads, status *error) {
  return choice.gpu < 0 ? cpu_open(choice.precision, threads, error)
                        : cuda_open(choice.precision, choice.gpu, error);
}
