// A stand-in for a GPU and its runtime, for tests; docs/gpu-testing.md says what it checks. This is
// what tests and stand-ins for CUDA's libraries may call.
#ifndef TESTS_KERNELS_CUDA_EMULATOR_EMULATOR_H
#define TESTS_KERNELS_CUDA_EMULATOR_EMULATOR_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// How often this process has done one of: allocation, host_allocation, launch, product,
// pinned_copy, pageable_copy, device_copy, wait, stream_wait (a wait for all of a stream that is
// not the thread's own), capture, graph_instantiation, graph_launch. What is captured counts once,
// then. Each is also a line "NAME BYTES" in the file $WEIGHPOINT_EMULATOR_TRACE/PID, if that
// variable is set.
int64_t emulator_count(const char *name);
void emulator_record(const char *name, size_t bytes);

// Queues work(a copy of `data`), which may touch the GPU's memory and may block. It runs once
// something waits for it, or if it is `urgent` also soon by itself, as another process may wait.
void emulator_enqueue(cudaStream_t stream, void (*work)(void *data), const void *data, size_t size,
                      bool urgent);

// Whether the bytes lie within one allocation on the current GPU.
bool emulator_is_on_gpu(const void *start, size_t size);

int emulator_current_gpu(void);

// Waits for all of a GPU's streams, as freeing memory does.
void emulator_finish_gpu(int gpu);

// Aborts with the message, unless the condition holds.
void emulator_require(bool condition, const char *message);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
