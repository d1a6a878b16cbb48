// cuda.h in a build without the CUDA Toolkit.
#include "kernels/cuda/cuda.h"

extern const char CUDA_TOOLKIT_MISSING[];  // from tools/cuda_toolkit.bzl

int cuda_device_count(status *why) {
  status_set(why, STATUS_UNSUPPORTED,
             "this build has no CUDA: when it was built, %s (see docs/gpu.md)",
             CUDA_TOOLKIT_MISSING);
  return 0;
}

size_t cuda_least_memory(void) { return 0; }

device *cuda_open(dtype precision, int index, status *error) {
  (void)precision;
  (void)index;
  cuda_device_count(error);
  return NULL;
}

device *cuda_open_port(int ordinal, status *error) { return cuda_open(DTYPE_FP32, ordinal, error); }

void cuda_limit_memory(device *opened, size_t bytes) {
  (void)opened;
  (void)bytes;
}
