// A conduit between processes that share a GPU: the sender copies into memory of the receiver's.
// That way the receiver never reads what the sender might have freed.
#include <assert.h>
#include <string.h>

#include "kernels/cuda/conduits.h"

// CUDA shares memory in blocks of this size, so a smaller array would take its neighbours along.
enum { SHARED_BLOCK_BYTES = 2 << 20 };

static_assert(sizeof(cudaIpcMemHandle_t) <= sizeof(conduit_ticket), "a ticket holds a handle");

typedef struct ipc_conduit {
  gpu_conduit common;
  void *hatch;
} ipc_conduit;

static bool invite(conduit *base, conduit_ticket *ticket, status *error) {
  ipc_conduit *self = (ipc_conduit *)base;
  size_t blocks = (base->options.capacity + SHARED_BLOCK_BYTES - 1) / SHARED_BLOCK_BYTES;
  cudaIpcMemHandle_t handle = {0};
  if (!gpu_conduit_enter(&self->common, error)) return false;
  cudaError_t result = cudaMalloc(&self->hatch, blocks * SHARED_BLOCK_BYTES);
  if (!result) result = cudaIpcGetMemHandle(&handle, self->hatch);
  memcpy(ticket->bytes, &handle, sizeof handle);
  return gpu_check_beside(self->common.gpu, result, "share its memory", error);
}

static bool connect_ends(conduit *base, const conduit_ticket *ticket, status *error) {
  if (!base->options.is_sender) return true;
  ipc_conduit *self = (ipc_conduit *)base;
  cudaIpcMemHandle_t handle;
  memcpy(&handle, ticket->bytes, sizeof handle);
  if (!gpu_conduit_enter(&self->common, error)) return false;
  cudaError_t result = cudaIpcOpenMemHandle(&self->hatch, handle, cudaIpcMemLazyEnablePeerAccess);
  if (result) self->hatch = NULL;
  return gpu_check_beside(self->common.gpu, result, "open another process's memory", error);
}

static bool move(conduit *base, void *array, size_t size, status *error) {
  ipc_conduit *self = (ipc_conduit *)base;
  assert(size <= base->options.capacity);
  if (!gpu_conduit_enter(&self->common, error)) return false;
  void *to = base->options.is_sender ? self->hatch : array;
  const void *from = base->options.is_sender ? array : self->hatch;
  cudaError_t result = cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, self->common.stream);
  if (!result) result = cudaStreamSynchronize(self->common.stream);
  return gpu_check_beside(self->common.gpu, result, "copy between processes", error);
}

static void close_end(conduit *base) {
  ipc_conduit *self = (ipc_conduit *)base;
  if (!base->options.is_sender || !self->hatch) return;
  if (cudaSetDevice(self->common.gpu->ordinal) || cudaIpcCloseMemHandle(self->hatch))
    cudaGetLastError();
  self->hatch = NULL;
}

static void destroy(conduit *base) {
  ipc_conduit *self = (ipc_conduit *)base;
  close_end(base);
  if (self->hatch && (cudaSetDevice(self->common.gpu->ordinal) || cudaFree(self->hatch)))
    cudaGetLastError();
  gpu_conduit_destroy(&self->common);
}

conduit *ipc_open(const gpu *owner, const conduit_options *options, status *error) {
  static const conduit_table table = {invite, connect_ends, move, close_end, destroy};
  return (conduit *)gpu_conduit_create(sizeof(ipc_conduit), &table, owner, options, error);
}
