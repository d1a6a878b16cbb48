// Settings, counts, errors and the list of GPUs.
#include "tests/kernels/cuda/emulator/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <string>
#include <utility>

using namespace emulator;

namespace {

thread_local cudaError_t last_error;
thread_local int chosen_gpu;
std::mutex counts_lock;
auto &counts = *new std::map<std::string, int64_t>;  // threads may outlive the destructors

FILE *open_trace() {
  const char *folder = getenv("WEIGHPOINT_EMULATOR_TRACE");
  if (!folder) return nullptr;
  FILE *file = fopen((folder + ("/" + std::to_string(getpid()))).c_str(), "ae");
  emulator_require(file, "WEIGHPOINT_EMULATOR_TRACE is no folder");
  setlinebuf(file);
  return file;
}

cudaError_t check_gpu(int gpu) {
  int count = 0;
  if (cudaError_t error = cudaGetDeviceCount(&count)) return error;
  return gpu >= 0 && gpu < count ? cudaSuccess : fail(cudaErrorInvalidDevice);
}

}  // namespace

int64_t emulator::setting(const char *name, int64_t otherwise) {
  const char *text = getenv((std::string("WEIGHPOINT_EMULATOR_") + name).c_str());
  return text ? atoll(text) : otherwise;
}

cudaError_t emulator::fail(cudaError_t error) { return last_error = error; }

bool emulator::must_fail(const char *function) {
  const char *name = getenv("WEIGHPOINT_EMULATOR_FAIL");
  return name && strcmp(name, function) == 0;
}

int emulator::current_gpu() { return chosen_gpu; }
size_t emulator::gpu_bytes() { return setting("MEMORY_MIB", 4096) << 20; }

void emulator_require(bool condition, const char *message) {
  if (condition) return;
  fprintf(stderr, "CUDA emulator: %s\n", message);
  abort();
}

int emulator_current_gpu() { return current_gpu(); }
void emulator_finish_gpu(int gpu) { finish_gpu(gpu); }

int64_t emulator_count(const char *name) {
  std::lock_guard hold(counts_lock);
  return counts[name];
}

void emulator_record(const char *name, size_t bytes) {
  static FILE *trace = open_trace();
  std::lock_guard hold(counts_lock);
  counts[name]++;
  if (trace) fprintf(trace, "%s %zu\n", name, bytes);
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an emulated error";
}

cudaError_t cudaDriverGetVersion(int *version) {
  *version = setting("DRIVER", CUDART_VERSION);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  if (setting("DRIVER", CUDART_VERSION) / 1000 < CUDART_VERSION / 1000) {
    return fail(cudaErrorInsufficientDriver);
  }
  *count = setting("GPUS", 1);
  return *count ? cudaSuccess : fail(cudaErrorNoDevice);
}

cudaError_t cudaSetDevice(int gpu) {
  if (cudaError_t error = check_gpu(gpu)) return error;
  chosen_gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *gpu) {
  *gpu = chosen_gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int gpu) {
  *properties = {};
  snprintf(properties->name, sizeof properties->name, "Emulated GPU");
  properties->uuid.bytes[0] = char(gpu + 1);
  properties->pciBusID = gpu;
  properties->totalGlobalMem = gpu_bytes();
  properties->major = setting("CAPABILITY", 8);
  properties->multiProcessorCount = 2;
  return check_gpu(gpu);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int gpu) {
  cudaDeviceProp properties;
  cudaError_t result = cudaGetDeviceProperties(&properties, gpu);
  if (attribute == cudaDevAttrComputeCapabilityMajor) {
    *value = properties.major;
  } else {
    emulator_require(attribute == cudaDevAttrMultiProcessorCount, "this attribute is not emulated");
    *value = properties.multiProcessorCount;
  }
  return result;
}
