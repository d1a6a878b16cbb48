#include "kernels/cuda/nccl_library.h"

#include <limits.h>
#include <pthread.h>

#include "kernels/cuda/library.h"

static const unsigned SETTINGS_MAGIC = 0xcafebeef;
enum { NOT_SET = INT_MIN, MOST_BLOCKS = 8 };

static cuda_library file = {"NCCL", "libnccl.so.2", "nccl"};
static nccl_library library;

#define FIND(name) (library.name = (__typeof__(library.name))library_find(&file, "nccl" #name))

static void load(void) {
  if (!library_open(&file) || !FIND(GetVersion)) return;
  int version = 0;
  library.GetVersion(&version);
  if (version < NCCL_LEAST_VERSION) {
    status_set(&file.failure, STATUS_UNSUPPORTED,
               "NCCL is older than 2.26.2 (its version code is %d): install a newer one", version);
    return;
  }
  FIND(GetUniqueId);
  FIND(CommInitRankConfig);
  FIND(CommGetAsyncError);
  FIND(CommAbort);
  FIND(Send);
  FIND(Recv);
  FIND(GetErrorString);
  FIND(GetLastError);
}

const nccl_library *nccl_load(status *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (file.failure.code == STATUS_OK) return &library;
  *error = file.failure;
  return NULL;
}

nccl_settings nccl_choose_settings(void) {
  return (nccl_settings){.size = sizeof(nccl_settings),
                         .magic = SETTINGS_MAGIC,
                         .version = NCCL_SETTINGS_VERSION,
                         .blocking = 0,
                         .cluster_size = NOT_SET,
                         .least_blocks = 1,
                         .most_blocks = MOST_BLOCKS};
}
