// update.h in a build without the CUDA Toolkit.
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/update.h"

accelerator *cuda_open_accelerator(int index, status *error) {
  (void)index;
  cuda_device_count(error);
  return NULL;
}
