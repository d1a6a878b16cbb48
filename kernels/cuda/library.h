// NVIDIA's libraries are loaded at run time, so that the program also starts where they are
// missing.
#ifndef KERNELS_CUDA_LIBRARY_H
#define KERNELS_CUDA_LIBRARY_H

#include "services/base/status.h"

typedef struct cuda_library {
  const char *name;   // for people
  const char *file;   // "libnccl.so.2"
  const char *wheel;  // its own folder among pip's `nvidia` packages, or NULL
  void *handle;
  status failure;
} cuda_library;

// Looks in $WEIGHPOINT_CUDA_LIBRARIES if that is set, and then in the wheel beside that folder;
// else where the system's loader looks, and then in the toolkit of the build.
bool library_open(cuda_library *self);

// A function that is missing is a failure.
void *library_find(cuda_library *self, const char *function);

#endif
