#include "kernels/cuda/blas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "services/base/memory.h"

extern const char CUDA_TOOLKIT_LIBRARIES[];  // from tools/cuda_toolkit.bzl

static blas_library library;
static status failure;

// An empty `folder` leaves the search to the system's loader.
static void *open_in(const char *folder) {
  char *path = memory_format("%s%slibcublasLt.so.%d", folder, *folder ? "/" : "", CUBLAS_VER_MAJOR);
  void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  free(path);
  return handle;
}

static void *find(void *handle, const char *name) {
  void *function = dlsym(handle, name);
  if (!function) status_set(&failure, STATUS_UNSUPPORTED, "cuBLASLt is unusable: %s", dlerror());
  return function;
}

static void load(void) {
  const char *folder = getenv("WEIGHPOINT_CUDA_LIBRARIES");
  if (!folder) folder = "";
  void *handle = open_in(folder);
  if (!handle && !*folder) handle = open_in(CUDA_TOOLKIT_LIBRARIES);
  if (!handle) {
    status_set(&failure, STATUS_UNSUPPORTED,
               "cuBLASLt did not load (%s): set WEIGHPOINT_CUDA_LIBRARIES to the folder that holds "
               "libcublasLt.so.%d",
               dlerror(), CUBLAS_VER_MAJOR);
    return;
  }
#define BLAS_FIND(name) library.name = (__typeof__(library.name))find(handle, "cublasLt" #name);
  BLAS_FUNCTIONS(BLAS_FIND)
#undef BLAS_FIND
}

const blas_library *blas_load(status *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (failure.code == STATUS_OK) return &library;
  *error = failure;
  return NULL;
}
