// NCCL, loaded at run time. The CUDA Toolkit does not bring its header, so this declares the little
// that is used; a test holds it against that header where there is one.
#ifndef KERNELS_CUDA_NCCL_LIBRARY_H
#define KERNELS_CUDA_NCCL_LIBRARY_H

#include <cuda_runtime_api.h>

#include "kernels/conduit.h"

// 2.26.2. Earlier ones leave a finished call's state in its thread until the communicator's next
// call, which here comes from another thread, perhaps after the first has ended.
enum { NCCL_LEAST_VERSION = 22602 };
enum { NCCL_SETTINGS_VERSION = 21700 };
enum { NCCL_RESULT_SUCCESS = 0, NCCL_RESULT_IN_PROGRESS = 7 };
enum { NCCL_TYPE_BYTE = 1 };

typedef struct ncclComm *nccl_communicator;

// ncclConfig_t as of NCCL_SETTINGS_VERSION. Later ones read `size` bytes, and have defaults for the
// rest.
typedef struct nccl_settings {
  size_t size;
  unsigned magic, version;
  int blocking, cluster_size, least_blocks, most_blocks;
  const char *network;
} nccl_settings;

// nccl->Send is ncclSend, and so on. A ticket is laid out as an ncclUniqueId.
typedef struct nccl_library {
  int (*GetVersion)(int *version);
  int (*GetUniqueId)(conduit_ticket *id);
  int (*CommInitRankConfig)(nccl_communicator *made, int ranks, conduit_ticket id, int rank,
                            nccl_settings *settings);
  int (*CommGetAsyncError)(nccl_communicator self, int *state);
  int (*CommAbort)(nccl_communicator self);
  int (*Send)(const void *array, size_t count, int type, int peer, nccl_communicator self,
              cudaStream_t stream);
  int (*Recv)(void *array, size_t count, int type, int peer, nccl_communicator self,
              cudaStream_t stream);
  const char *(*GetErrorString)(int result);
  const char *(*GetLastError)(nccl_communicator self);
} nccl_library;

// The first answer stands for the life of the process.
const nccl_library *nccl_load(status *error);

// For a communicator whose calls never wait, and which leaves most of the GPU to compute.
nccl_settings nccl_choose_settings(void);

#endif
