#include "kernels/cuda/cudnn_library.h"

#include <pthread.h>
#include <string.h>

#include "kernels/cuda/library.h"

// The part that has the backend API. libcudnn.so.9 only passes calls on to it.
static cuda_library file = {"cuDNN", "libcudnn_graph.so.9", "cudnn"};
static cudnn_library library;

#define FIND(name) (library.name = (__typeof__(library.name))library_find(&file, "cudnn" #name))

static void load(void) {
  if (!library_open(&file) || !FIND(GetVersion)) return;
  size_t version = library.GetVersion();
  if (version < DNN_LEAST_VERSION) {
    status_set(&file.failure, STATUS_UNSUPPORTED,
               "cuDNN is older than 9.19 (its version code is %zu): install a newer one", version);
    return;
  }
  FIND(GetErrorString);
  FIND(GetLastErrorString);
  FIND(Create);
  FIND(Destroy);
  FIND(SetStream);
  FIND(BackendCreateDescriptor);
  FIND(BackendDestroyDescriptor);
  FIND(BackendSetAttribute);
  FIND(BackendGetAttribute);
  FIND(BackendFinalize);
  FIND(BackendExecute);
}

const cudnn_library *cudnn_load(status *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (file.failure.code == STATUS_OK) return &library;
  *error = file.failure;
  return NULL;
}

bool cudnn_check(int result, const char *action, status *error) {
  if (!result) return true;
  char detail[STATUS_MESSAGE_BYTES / 2] = "";
  library.GetLastErrorString(detail, sizeof detail);
  detail[strcspn(detail, "\n")] = 0;
  return status_fail(error, STATUS_UNSUPPORTED, "cuDNN failed to %s: %s%s%s", action,
                     library.GetErrorString(result), *detail ? "; " : "", detail);
}

cudnn_descriptor cudnn_describe(int kind, const cudnn_attribute *attributes, size_t count,
                                status *error) {
  cudnn_descriptor made = NULL;
  int result = library.BackendCreateDescriptor(kind, &made);
  for (const cudnn_attribute *next = attributes; !result && next < attributes + count; next++) {
    if (!next->count) continue;
    result = library.BackendSetAttribute(made, next->name, next->type, next->count, next->values);
  }
  if (!result) result = library.BackendFinalize(made);
  if (cudnn_check(result, "plan the work", error)) return made;
  if (made) library.BackendDestroyDescriptor(made);
  return NULL;
}
