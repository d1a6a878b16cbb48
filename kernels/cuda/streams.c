#include "kernels/cuda/streams.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

// A pass uploads up to five arrays, of four bytes a token.
enum { TRAYS = 16, TRAY_BYTES = 1 << 19 };

struct streams {
  cudaStream_t in, out;
  char *trays;  // pinned
  cudaEvent_t emptied[TRAYS];
  size_t next_tray;
};

static cudaStream_t stream_of(const gpu *self, device_stream stream) {
  if (stream == STREAM_COMPUTE) return self->stream;
  return stream == STREAM_IN ? self->streams->in : self->streams->out;
}

static bool is_pageable(gpu *self, const void *array) {
  struct cudaPointerAttributes attributes;
  return gpu_check(self, cudaPointerGetAttributes(&attributes, array), "copy memory") &&
         attributes.type == cudaMemoryTypeUnregistered;
}

// CUDA may read pageable memory as a copy is queued, whatever the stream waits for. So what is
// written to such memory has to be there when this returns.
static void copy(device *base, device_stream stream, void *to, const void *from, size_t size) {
  gpu *self = gpu_enter(base);
  gpu_check(self, cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream_of(self, stream)),
            "copy memory");
  if (is_pageable(self, to))
    gpu_check(self, cudaStreamSynchronize(stream_of(self, stream)), "run the queued operations");
}

static void zero(device *base, device_stream stream, void *array, size_t size) {
  gpu *self = gpu_enter(base);
  gpu_check(self, cudaMemsetAsync(array, 0, size, stream_of(self, stream)), "clear memory");
}

// A thread that waits for it sleeps, and leaves its core to the service.
static device_event *create_event(device *base) {
  cudaEvent_t event = NULL;
  gpu_check(gpu_enter(base), cudaEventCreateWithFlags(&event, cudaEventBlockingSync),
            "make an event");
  return (device_event *)event;
}

static void destroy_event(device *base, device_event *event) {
  if (event) gpu_check(gpu_enter(base), cudaEventDestroy((cudaEvent_t)event), "free an event");
}

static void record(device *base, device_stream stream, device_event *event) {
  gpu *self = gpu_enter(base);
  gpu_check(self, cudaEventRecord((cudaEvent_t)event, stream_of(self, stream)), "record an event");
}

static void await(device *base, device_stream stream, device_event *event) {
  gpu *self = gpu_enter(base);
  gpu_check(self, cudaStreamWaitEvent(stream_of(self, stream), (cudaEvent_t)event, 0),
            "order its streams");
}

static bool check(device *base, status *error) {
  gpu *self = (gpu *)base;
  if (!gpu_failed(self) && *(volatile int *)self->bad_token) {
    status_set(&self->failure, STATUS_INVALID, "a token or a target is outside the vocabulary");
  }
  if (gpu_failed(self)) *error = self->failure;
  return !gpu_failed(self);
}

static bool wait_for(device *base, device_event *event, status *error) {
  cudaError_t result = cudaSetDevice(((gpu *)base)->ordinal);
  if (!result) result = cudaEventSynchronize((cudaEvent_t)event);
  return gpu_check_beside((gpu *)base, result, "run the queued operations", error);
}

static double seconds(device *base, device_event *from, device_event *to) {
  (void)base;
  float milliseconds = 0;
  if (cudaEventElapsedTime(&milliseconds, (cudaEvent_t)from, (cudaEvent_t)to)) cudaGetLastError();
  return milliseconds / 1e3;
}

const device_streams gpu_streams = {.copy = copy,
                                    .zero = zero,
                                    .create_event = create_event,
                                    .destroy_event = destroy_event,
                                    .record = record,
                                    .await = await,
                                    .check = check,
                                    .wait = wait_for,
                                    .seconds = seconds};

bool streams_open(gpu *self) {
  struct streams *own = self->streams = memory_new(struct streams, 1);
  for (size_t i = 0; i < TRAYS; i++) own->emptied[i] = (cudaEvent_t)create_event(&self->base);
  return !gpu_failed(self) &&
         gpu_check(self, cudaStreamCreateWithFlags(&own->in, cudaStreamNonBlocking), "start") &&
         gpu_check(self, cudaStreamCreateWithFlags(&own->out, cudaStreamNonBlocking), "start") &&
         gpu_check(self, cudaMallocHost((void **)&own->trays, (size_t)TRAYS * TRAY_BYTES), "start");
}

void streams_wait(gpu *self) {
  for (device_stream each = 0; each < (self->streams ? STREAM_COUNT : 1); each++) {
    cudaStream_t stream = stream_of(self, each);
    if (stream) gpu_check(self, cudaStreamSynchronize(stream), "run the queued operations");
  }
}

void streams_close(gpu *self) {
  struct streams *own = self->streams;
  if (!own) return;
  for (size_t i = 0; i < TRAYS; i++) destroy_event(&self->base, (device_event *)own->emptied[i]);
  cudaFreeHost(own->trays);
  if (own->in) cudaStreamDestroy(own->in);
  if (own->out) cudaStreamDestroy(own->out);
  free(own);
  self->streams = NULL;
}

bool streams_upload(gpu *self, void *array, const void *host, size_t size) {
  if (size > TRAY_BYTES) return false;
  struct streams *own = self->streams;
  size_t tray = own->next_tray++ % TRAYS;
  if (gpu_check(self, cudaEventSynchronize(own->emptied[tray]), "run the queued operations")) {
    memcpy(own->trays + tray * TRAY_BYTES, host, size);
    copy(&self->base, STREAM_COMPUTE, array, own->trays + tray * TRAY_BYTES, size);
    record(&self->base, STREAM_COMPUTE, (device_event *)own->emptied[tray]);
  }
  return true;
}
