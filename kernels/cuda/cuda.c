// Finds and opens GPUs, and moves memory.
#include "kernels/cuda/cuda.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/attention_choice.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/conduits.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/graphs.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/streams.h"
#include "kernels/cuda/transfer.h"
#include "services/base/memory.h"

enum { MINIMUM_COMPUTE_CAPABILITY = 8, MAX_GPUS = 64 };

static void *allocate(device *base, size_t size, status *error) {
  return gpu_allocate(gpu_enter(base), size, error);
}

static void release(device *base, void *array) {
  if (!array) return;
  gpu *self = gpu_enter(base);
  streams_wait(self);
  gpu_free(self, array);
}

static void copy(device *base, void *to, const void *from, size_t size) {
  gpu *self = (gpu *)base;
  gpu_streams.copy(base, STREAM_COMPUTE, to, from, size);
  gpu_check(self, cudaStreamSynchronize(self->stream), "run the queued operations");
}

static void upload(device *base, void *array, const void *host, size_t size) {
  if (!streams_upload(gpu_enter(base), array, host, size)) copy(base, array, host, size);
}

static void zero(device *base, void *array, size_t size) {
  gpu_streams.zero(base, STREAM_COMPUTE, array, size);
}

static bool finish(device *base, status *error) {
  streams_wait(gpu_enter(base));
  return gpu_streams.check(base, error);
}

static void rehearse(device *base, device_work *work, const void *context) {
  gpu *self = (gpu *)base;
  self->rehearsing = true;
  work(base, context);
  self->rehearsing = false;
}

// Accepts a half-opened device.
static void destroy(device *base) {
  gpu *self = gpu_enter(base);
  streams_wait(self);
  streams_close(self);
  matmul_destroy(self->matmul);
  graphs_drop(self);
  attention_choice_destroy(self->attention);
  for (int slot = 0; slot < SCRATCH_SLOTS; slot++) cudaFree(self->scratch[slot].array);
  cudaFreeHost(self->bad_token);
  if (self->stream) cudaStreamDestroy(self->stream);
  free(self->holdings);
  free(self);
}

static const device_table TABLE = {
    .allocate = allocate,
    .release = release,
    .upload = upload,
    .download = copy,
    .zero = zero,
    .finish = finish,
    .destroy = destroy,
    .transfer = transfer_copy,
    .pin = transfer_pin,
    .unpin = transfer_unpin,
    .streams = &gpu_streams,
    .repeat = graphs_repeat,
    .rehearse = rehearse,
    .embedding_forward = cuda_embedding_forward,
    .embedding_backward = cuda_embedding_backward,
    .layer_norm_forward = cuda_layer_norm_forward,
    .layer_norm_backward = cuda_layer_norm_backward,
    .linear_forward = cuda_linear_forward,
    .linear_backward = cuda_linear_backward,
    .gelu_forward = cuda_gelu_forward,
    .gelu_backward = cuda_gelu_backward,
    .swiglu_forward = cuda_swiglu_forward,
    .swiglu_backward = cuda_swiglu_backward,
    .rotary_forward = cuda_rotary_forward,
    .rotary_backward = cuda_rotary_backward,
    .attention_forward = attention_choice_forward,
    .attention_backward = attention_choice_backward,
    .cross_entropy = cuda_cross_entropy,
    .conduits = &CUDA_CONDUITS,
};

// Returns how many GPUs can be used, and CUDA's numbers for them.
static int list_gpus(int ordinals[MAX_GPUS], status *why) {
  int present = 0, usable = 0;
  cudaError_t result = cudaGetDeviceCount(&present);
  if (result != cudaSuccess) {
    gpu_explain_absence(result, why);
    return 0;
  }
  for (int ordinal = 0; ordinal < present && usable < MAX_GPUS; ordinal++) {
    int capability = 0;
    cudaDeviceGetAttribute(&capability, cudaDevAttrComputeCapabilityMajor, ordinal);
    if (capability >= MINIMUM_COMPUTE_CAPABILITY) ordinals[usable++] = ordinal;
  }
  if (usable == 0) {
    status_set(why, STATUS_UNSUPPORTED,
               "no GPU here has compute capability %d.0 (Ampere) or later: use another machine, or "
               "device=cpu",
               MINIMUM_COMPUTE_CAPABILITY);
    return 0;
  }
  return blas_load(why) ? usable : 0;
}

int cuda_device_count(status *why) {
  int ordinals[MAX_GPUS];
  return list_gpus(ordinals, why);
}

size_t cuda_least_memory(void) {
  int ordinals[MAX_GPUS];
  status why;
  size_t least = SIZE_MAX;
  for (int i = list_gpus(ordinals, &why); i-- > 0;) {
    struct cudaDeviceProp properties;
    if (cudaGetDeviceProperties(&properties, ordinals[i]) == cudaSuccess)
      least = MINIMUM(least, properties.totalGlobalMem);
  }
  return least;
}

static bool start(gpu *self) {
  struct cudaDeviceProp properties;
  if (!gpu_check(self, cudaGetDeviceProperties(&properties, self->ordinal), "start")) return false;
  snprintf(self->base.name, sizeof self->base.name, "%s", properties.name);
  if (gpu_failed(gpu_enter(&self->base)) ||
      !gpu_check(self, cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking), "start") ||
      !streams_open(self) ||
      !gpu_check(self, cudaMallocHost((void **)&self->bad_token, sizeof(int)), "start")) {
    return false;
  }
  *self->bad_token = 0;
  self->matmul = matmul_create(&self->failure);
  return self->matmul != NULL;
}

static bool is_left_on(const char *variable) {
  const char *value = getenv(variable);
  return !value || strcmp(value, "0") != 0;
}

device *cuda_open(dtype precision, int index, status *error) {
  if (precision != DTYPE_FP32 && precision != DTYPE_BF16) {
    status_set(error, STATUS_UNSUPPORTED, "the GPU computes in fp32 or bf16, not in %s",
               dtype_name(precision));
    return NULL;
  }
  int ordinals[MAX_GPUS];
  int count = list_gpus(ordinals, error);
  if (count == 0) return NULL;
  if (index < 0 || index >= count) {
    status_set(error, STATUS_NOT_FOUND, "there is no GPU %d: this process can use %d", index,
               count);
    return NULL;
  }
  gpu *self = memory_new(gpu, 1);
  self->base = (device){.table = &TABLE, .precision = precision};
  self->ordinal = ordinals[index];
  self->uses_graphs = is_left_on("WEIGHPOINT_CUDA_GRAPHS");
  self->uses_cudnn = is_left_on("WEIGHPOINT_CUDNN");
  if (start(self)) return &self->base;
  *error = self->failure;
  destroy(&self->base);
  return NULL;
}

void cuda_limit_memory(device *opened, size_t bytes) { ((gpu *)opened)->memory_limit = bytes; }
