#include "kernels/cuda/transfer.h"

#include <stdatomic.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/units.h"

// A copy keeps its engine to the end. Compute would wait for a micro-batch's tokens behind all of a
// model's weights, if they crossed in one piece.
enum { PIECE_BYTES = 16 << 20 };

static cudaError_t enter(const device *base) { return cudaSetDevice(((const gpu *)base)->ordinal); }

bool transfer_copy(device *base, void *to, const void *from, size_t size, status *error) {
  cudaError_t result = enter(base);
  for (size_t done = 0; !result && done < size; done += PIECE_BYTES) {
    result = cudaMemcpyAsync((char *)to + done, (const char *)from + done,
                             MINIMUM(size - done, (size_t)PIECE_BYTES), cudaMemcpyDefault,
                             cudaStreamPerThread);
    if (!result) result = cudaStreamSynchronize(cudaStreamPerThread);
  }
  return gpu_check_beside((gpu *)base, result, "copy memory", error);
}

// Fetching the last error clears it, so that the next launch is not blamed.
void transfer_pin(device *base, void *host, size_t size) {
  static atomic_flag has_told = ATOMIC_FLAG_INIT;
  cudaError_t result = enter(base);
  if (!result) result = cudaHostRegister(host, size, cudaHostRegisterDefault);
  if (!result) return;
  cudaGetLastError();
  if (atomic_flag_test_and_set(&has_told)) return;
  log_line("CUDA did not pin %s of RAM, so the GPU will wait for transfers: %s",
           units_bytes((double)size).text, cudaGetErrorString(result));
}

void transfer_unpin(device *base, void *host) {
  if (enter(base) || cudaHostUnregister(host)) cudaGetLastError();
}
