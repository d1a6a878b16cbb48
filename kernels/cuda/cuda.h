// The device table on an NVIDIA GPU. A build without the CUDA Toolkit has these too, and says so.
#ifndef KERNELS_CUDA_CUDA_H
#define KERNELS_CUDA_CUDA_H

#include "kernels/device.h"

// The number of GPUs that can be used. At 0, `why` names what is missing: the toolkit at build
// time, the driver, a GPU or a library.
int cuda_device_count(status *why);

// The memory of the smallest of them.
size_t cuda_least_memory(void);

device *cuda_open(dtype precision, int index, status *error);

// An allowance for what CUDA itself takes of a GPU for each process: its context, code and graphs.
#define CUDA_PROCESS_BYTES 600e6

// Allocations fail once they and that allowance would come to more than `bytes`. 0 for no limit.
void cuda_limit_memory(device *opened, size_t bytes);

#endif
