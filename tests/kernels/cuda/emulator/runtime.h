// What the parts of the emulated runtime share.
#ifndef TESTS_KERNELS_CUDA_EMULATOR_RUNTIME_H
#define TESTS_KERNELS_CUDA_EMULATOR_RUNTIME_H

#include <functional>

#include "tests/kernels/cuda/emulator/emulator.h"

namespace emulator {

constexpr int POISON = 0xff;  // NaN in every precision
constexpr size_t MAX_SHARED_BYTES = 99 << 10;

using work = std::function<void()>;

// $WEIGHPOINT_EMULATOR_<name>
int64_t setting(const char *name, int64_t otherwise);

// Keeps the error for cudaGetLastError.
cudaError_t fail(cudaError_t error);

// Whether $WEIGHPOINT_EMULATOR_FAIL names this function.
bool must_fail(const char *function);

int current_gpu();
size_t gpu_bytes();

// While one exists, its thread may touch the GPU's memory.
struct gpu_access {
  gpu_access();
  ~gpu_access();
};

void enqueue(cudaStream_t stream, work next, bool urgent = false);
int gpu_of(cudaStream_t stream);
bool is_capturing(cudaStream_t stream);
void forbid_during_capture();
void finish_gpu(int gpu);

void launch(const void *kernel, dim3 grid, int threads, size_t shared_bytes, cudaStream_t stream,
            work thread);

}  // namespace emulator

#endif
