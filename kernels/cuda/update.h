// An NVIDIA GPU as the accelerator of optimizer steps.
#ifndef KERNELS_CUDA_UPDATE_H
#define KERNELS_CUDA_UPDATE_H

#include "kernels/update/accelerator.h"

// `index` is as for cuda_open. Without a usable GPU, `error` names what is missing.
accelerator *cuda_open_accelerator(int index, status *error);

#endif
