#include "services/worker/device_choice.h"

bool device_choose(const workload_hardware *present, job_device wanted, job_precision precision,
                   int local_rank, device_choice *choice, status *error) {
  int gpus = wanted == JOB_DEVICE_CPU ? 0 : present->gpus;
  if (!gpus && wanted == JOB_DEVICE_CUDA) {
    const status *why = &present->why_no_gpu;
    return status_fail(error, why->code, "device is cuda, but %s", why->message);
  }
  bool is_bf16 =
      precision == JOB_PRECISION_AUTO ? gpus || present->cpu_has_bf16 : precision == JOB_BF16;
  *choice = (device_choice){gpus ? local_rank % gpus : -1, is_bf16 ? DTYPE_BF16 : DTYPE_FP32};
  return true;
}
