#include "kernels/cuda/blas.h"

#include <pthread.h>

#include "kernels/cuda/library.h"

#define TEXT(number) #number
#define FILE_OF(major) "libcublasLt.so." TEXT(major)

static cuda_library file = {"cuBLASLt", FILE_OF(CUBLAS_VER_MAJOR)};
static blas_library library;

static void load(void) {
  if (!library_open(&file)) return;
#define BLAS_FIND(name) \
  library.name = (__typeof__(library.name))library_find(&file, "cublasLt" #name);
  BLAS_FUNCTIONS(BLAS_FIND)
#undef BLAS_FIND
}

const blas_library *blas_load(status *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (file.failure.code == STATUS_OK) return &library;
  *error = file.failure;
  return NULL;
}
