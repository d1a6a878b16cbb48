#include "kernels/cuda/library.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "services/base/memory.h"

extern const char CUDA_TOOLKIT_LIBRARIES[];  // from tools/cuda_toolkit.bzl

// Frees the path. The first failure is the one to tell.
static bool try_path(cuda_library *self, char *path) {
  self->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  free(path);
  if (self->handle) {
    self->failure.code = STATUS_OK;
  } else if (self->failure.code == STATUS_OK) {
    status_set(&self->failure, STATUS_UNSUPPORTED,
               "%s did not load (%s): set WEIGHPOINT_CUDA_LIBRARIES to the folder that holds %s",
               self->name, dlerror(), self->file);
  }
  return self->handle != NULL;
}

bool library_open(cuda_library *self) {
  const char *folder = getenv("WEIGHPOINT_CUDA_LIBRARIES");
  if (!folder || !*folder) {
    return try_path(self, memory_string(self->file)) ||
           try_path(self, memory_format("%s/%s", CUDA_TOOLKIT_LIBRARIES, self->file));
  }
  return try_path(self, memory_format("%s/%s", folder, self->file)) ||
         (self->wheel &&
          try_path(self, memory_format("%s/../../%s/lib/%s", folder, self->wheel, self->file)));
}

void *library_find(cuda_library *self, const char *function) {
  void *found = dlsym(self->handle, function);
  if (!found)
    status_set(&self->failure, STATUS_UNSUPPORTED, "%s is unusable: %s", self->name, dlerror());
  return found;
}
