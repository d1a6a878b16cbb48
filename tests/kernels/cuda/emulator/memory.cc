// Allocation, pinning and copies. An allocation starts poisoned and ends at a page that faults, as
// all of it does once it is freed. Where the CPU has protection keys, it faults for the host too.
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "tests/kernels/cuda/emulator/runtime.h"

using namespace emulator;

namespace {

constexpr size_t PAGE = 4096, ALIGNMENT = 256;
constexpr int PINNED = -1, PAGEABLE = -2;  // other places are GPUs' numbers

struct region {
  size_t size;
  int place;
  bool registered;
};

std::mutex lock;
auto &regions = *new std::map<const char *, region>;
const int protection_key = pkey_alloc(0, PKEY_DISABLE_ACCESS);

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// With the lock held: the last region that the bytes meet, or the end.
auto find_region(const void *start, size_t size) {
  auto found = regions.lower_bound((const char *)start + size);
  if (found == regions.begin()) return regions.end();
  --found;
  return found->first + found->second.size > start ? found : regions.end();
}

int place_of(const void *start, size_t size) {
  std::lock_guard hold(lock);
  auto found = find_region(start, size);
  if (found == regions.end()) return PAGEABLE;
  emulator_require(
      found->first <= start && (const char *)start + size <= found->first + found->second.size,
      "an access crosses the edge of an allocation or of pinned memory");
  return found->second.place;
}

size_t free_bytes() {
  size_t used = 0;
  for (auto &[start, known] : regions) used += known.place == current_gpu() ? known.size : 0;
  return gpu_bytes() - used;
}

cudaError_t allocate(void **array, size_t size, int place) {
  forbid_during_capture();
  *array = nullptr;
  if (size == 0) return cudaSuccess;
  std::lock_guard hold(lock);
  if (place != PINNED && size > free_bytes()) return fail(cudaErrorMemoryAllocation);
  size_t mapped = round_up(size, PAGE);
  auto *pages = (char *)mmap(nullptr, mapped + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages, mapped, PROT_READ | PROT_WRITE)) {
    return fail(cudaErrorMemoryAllocation);
  }
  memset(pages, POISON, mapped);
  if (place != PINNED && protection_key >= 0) {
    pkey_mprotect(pages, mapped, PROT_READ | PROT_WRITE, protection_key);
  }
  *array = pages + mapped - round_up(size, ALIGNMENT);
  regions[(char *)*array] = {size, place};
  emulator_record(place == PINNED ? "host_allocation" : "allocation", size);
  return cudaSuccess;
}

cudaError_t release(void *array, bool pinned) {
  if (!array) return cudaSuccess;
  int place = place_of(array, 1);
  finish_gpu(place >= 0 ? place : current_gpu());
  std::lock_guard hold(lock);
  auto found = regions.find((char *)array);
  emulator_require(
      found != regions.end() && !found->second.registered && (place == PINNED) == pinned,
      "memory was freed that was not allocated in that way");
  mmap((char *)array - (uintptr_t)array % PAGE, round_up(found->second.size, PAGE), PROT_NONE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  regions.erase(found);
  return cudaSuccess;
}

// What a cudaIpcMemHandle_t holds.
struct shared_pages {
  int process, file, gpu;
  size_t size;
};

void *map_shared(void *at, size_t size, int file) {
  void *pages = mmap(at, size, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0), file, 0);
  emulator_require(pages != MAP_FAILED, "memory could not be shared");
  if (protection_key >= 0) pkey_mprotect(pages, size, PROT_READ | PROT_WRITE, protection_key);
  return pages;
}

void check_direction(cudaMemcpyKind kind, int target, int source) {
  const cudaMemcpyKind kinds[2][2] = {{cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
                                      {cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};
  emulator_require(kind == cudaMemcpyDefault || kind == kinds[source >= 0][target >= 0],
                   "a copy's direction does not fit its addresses");
}

}  // namespace

gpu_access::gpu_access() {
  if (protection_key >= 0) pkey_set(protection_key, 0);
}

gpu_access::~gpu_access() {
  if (protection_key >= 0) pkey_set(protection_key, PKEY_DISABLE_ACCESS);
}

bool emulator_is_on_gpu(const void *start, size_t size) {
  return place_of(start, size) == current_gpu();
}

cudaError_t cudaMalloc(void **array, size_t size) { return allocate(array, size, current_gpu()); }
cudaError_t cudaMallocHost(void **array, size_t size) { return allocate(array, size, PINNED); }
cudaError_t cudaFree(void *array) { return release(array, false); }
cudaError_t cudaFreeHost(void *array) { return release(array, true); }

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
  std::lock_guard hold(lock);
  *available = free_bytes();
  *total = gpu_bytes();
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void *host, size_t size, unsigned) {
  forbid_during_capture();
  if (!host || size == 0 || must_fail(__func__)) return fail(cudaErrorInvalidValue);
  std::lock_guard hold(lock);
  emulator_require(find_region(host, size) == regions.end(), "memory was pinned twice");
  regions[(char *)host] = {size, PINNED, true};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *host) {
  forbid_during_capture();
  std::lock_guard hold(lock);
  auto found = regions.find((char *)host);
  if (found == regions.end() || !found->second.registered) {
    return fail(cudaErrorHostMemoryNotRegistered);
  }
  regions.erase(found);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer) {
  int place = place_of(pointer, 1);
  *attributes = {place == PAGEABLE ? cudaMemoryTypeUnregistered
                 : place >= 0      ? cudaMemoryTypeDevice
                                   : cudaMemoryTypeHost};
  return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *array) {
  std::lock_guard hold(lock);
  auto found = regions.find((char *)array);
  emulator_require(found != regions.end() && found->second.size % (2 << 20) == 0,
                   "memory was shared that is no whole block of the driver's");
  shared_pages shared = {getpid(), memfd_create("gpu", MFD_CLOEXEC), found->second.place,
                         found->second.size};
  gpu_access access;
  emulator_require(write(shared.file, array, shared.size) == ssize_t(shared.size), "no memory");
  map_shared(array, shared.size, shared.file);
  memcpy(handle, &shared, sizeof shared);
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void **array, cudaIpcMemHandle_t handle, unsigned) {
  shared_pages shared;
  memcpy(&shared, &handle, sizeof shared);
  emulator_require(shared.process != getpid() && shared.gpu == current_gpu(),
                   "a handle was opened in its own process, or on another GPU");
  auto path = "/proc/" + std::to_string(shared.process) + "/fd/" + std::to_string(shared.file);
  int file = must_fail(__func__) ? -1 : open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return fail(cudaErrorMapBufferObjectFailed);
  *array = map_shared(nullptr, shared.size, file);
  close(file);
  std::lock_guard hold(lock);
  regions[(char *)*array] = {shared.size, shared.gpu, true};
  return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *array) {
  finish_gpu(current_gpu());
  std::lock_guard hold(lock);
  auto found = regions.find((char *)array);
  emulator_require(found != regions.end() && found->second.registered, "no handle was open there");
  munmap(array, found->second.size);
  regions.erase(found);
  return cudaSuccess;
}

// A pageable source is read before the call returns. All else happens when the stream gets there.
cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  if (width == 0 || height == 0) return cudaSuccess;
  if (width > to_pitch || width > from_pitch) return fail(cudaErrorInvalidPitchValue);
  size_t to_size = (height - 1) * to_pitch + width, from_size = (height - 1) * from_pitch + width;
  int target = place_of(to, to_size), source = place_of(from, from_size);
  check_direction(kind, target, source);
  bool pageable = target == PAGEABLE || source == PAGEABLE, inside = target >= 0 && source >= 0;
  emulator_require(!pageable || !is_capturing(stream), "a copy of pageable memory was captured");
  emulator_record(pageable ? "pageable_copy" : (inside ? "device_copy" : "pinned_copy"),
                  width * height);
  std::vector<char> staged;
  if (source == PAGEABLE) staged.assign((const char *)from, (const char *)from + from_size);
  enqueue(stream, [=] {
    emulator_require((target == PAGEABLE || place_of(to, to_size) == target) &&
                         (source == PAGEABLE || place_of(from, from_size) == source),
                     "memory was unpinned or freed before its copy had ended");
    const char *rows = source == PAGEABLE ? staged.data() : (const char *)from;
    gpu_access access;
    for (size_t row = 0; row < height; row++) {
      memcpy((char *)to + row * to_pitch, rows + row * from_pitch, width);
    }
  });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, size, from, size, size, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void *array, int value, size_t size, cudaStream_t stream) {
  if (size == 0) return cudaSuccess;
  emulator_require(place_of(array, size) == gpu_of(stream), "cleared memory is not on the GPU");
  enqueue(stream, [=] {
    gpu_access access;
    memset(array, value, size);
  });
  return cudaSuccess;
}
