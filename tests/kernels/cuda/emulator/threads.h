// A kernel's threads, as its own code sees them.
#ifndef TESTS_KERNELS_CUDA_EMULATOR_THREADS_H
#define TESTS_KERNELS_CUDA_EMULATOR_THREADS_H

#include "tests/kernels/cuda/emulator/runtime.h"

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulator {

constexpr int LANES = 32;

// Waits for the warp's other lanes. Then `combine` is called once, with the part of each.
void meet_warp(void *part, void (*combine)(void *const parts[LANES]));

// Waits for the block's threads that have not ended, and counts those that vote.
int meet_block(bool vote);

void *shared_memory();
bool is_shared(const void *start, size_t size);

}  // namespace emulator

#endif
