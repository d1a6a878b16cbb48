// Holds the GPU against the CPU, and against itself.
#ifndef TESTS_KERNELS_CUDA_COMPARE_H
#define TESTS_KERNELS_CUDA_COMPARE_H

#include "tests/kernels/cuda/trial.h"

// Skips the calling test where there is no GPU.
device *compare_open_gpu(dtype precision);

// The same work three times. The last has its weights at addresses that are not aligned.
enum { ON_CPU, ON_GPU, ON_GPU_AGAIN, COMPARED_TRIALS };
void compare_begin(trial trials[COMPARED_TRIALS], dtype precision);
void compare_end(trial trials[COMPARED_TRIALS]);

// The GPU's values must repeat to the bit, and be near the CPU's: within `tolerance` by the norm,
// and each within a few times that. `what` is for the message.
void compare_values(const char *what, float *const values[COMPARED_TRIALS], int64_t first,
                    int64_t count, double tolerance);

#endif
