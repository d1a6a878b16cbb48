#include "services/worker/devices.h"

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"

bool devices_choose(job_device wanted, job_precision precision, int local_rank,
                    device_choice *choice, status *error) {
  status why = {0};
  int gpus = wanted == JOB_DEVICE_CPU ? 0 : cuda_device_count(&why);
  if (!gpus && wanted == JOB_DEVICE_CUDA) {
    return status_fail(error, why.code, "device is cuda, but %s", why.message);
  }
  bool is_bf16 = precision == JOB_PRECISION_AUTO ? gpus || cpu_has_bf16() : precision == JOB_BF16;
  *choice = (device_choice){gpus ? local_rank % gpus : -1, is_bf16 ? DTYPE_BF16 : DTYPE_FP32};
  return true;
}

device *devices_open(device_choice choice, int threads, status *error) {
  return choice.gpu < 0 ? cpu_open(choice.precision, threads, error)
                        : cuda_open(choice.precision, choice.gpu, error);
}
