#include "kernels/cuda/update_ferry.h"

#include <string.h>

#include "services/base/memory.h"

enum { TASK_BYTES = 256 << 10 };

bool ferry_open(ferry *self, gpu *owner) {
  *self = (ferry){owner};
  cudaError_t result =
      cudaMallocHost((void **)&self->pinned, (size_t)FERRY_SLOTS * FERRY_SLOT_BYTES);
  for (size_t i = 0; !result && i < FERRY_SLOTS; i++) {
    result = cudaEventCreateWithFlags(&self->slots[i].crossed, cudaEventDisableTiming);
  }
  return gpu_check(owner, result, "pin host memory");
}

void ferry_close(ferry *self) {
  for (size_t i = 0; i < FERRY_SLOTS; i++) {
    if (self->slots[i].crossed) cudaEventDestroy(self->slots[i].crossed);
  }
  cudaFreeHost(self->pinned);
}

typedef struct host_copy {
  char *to;
  const char *from;
  size_t size;
} host_copy;

static void copy_part(void *context, int64_t index) {
  const host_copy *self = context;
  size_t start = (size_t)index * TASK_BYTES;
  memcpy(self->to + start, self->from + start, MINIMUM(self->size - start, (size_t)TASK_BYTES));
}

static void copy_on_host(const ferry *self, host_copy work) {
  pool_run(self->threads, (int64_t)((work.size + TASK_BYTES - 1) / TASK_BYTES), copy_part, &work);
}

static char *memory_of(const ferry *self, const ferry_slot *slot) {
  return self->pinned + (slot - self->slots) * FERRY_SLOT_BYTES;
}

// Waits for the oldest slot, and delivers what it has brought.
static ferry_slot *free_slot(ferry *self) {
  ferry_slot *slot = &self->slots[self->next++ % FERRY_SLOTS];
  if (slot->is_taken) gpu_check(self->owner, cudaEventSynchronize(slot->crossed), "take a step");
  if (slot->is_taken && slot->destination && !gpu_failed(self->owner)) {
    copy_on_host(self, (host_copy){slot->destination, memory_of(self, slot), slot->size});
  }
  slot->is_taken = false;
  return slot;
}

static void send(ferry *self, ferry_slot *slot, void *to, const void *from) {
  cudaStream_t stream = self->owner->stream;
  slot->is_taken =
      gpu_check(self->owner, cudaMemcpyAsync(to, from, slot->size, cudaMemcpyDefault, stream),
                "copy memory") &&
      gpu_check(self->owner, cudaEventRecord(slot->crossed, stream), "copy memory");
}

void ferry_upload(ferry *self, void *array, const void *host, size_t size) {
  for (size_t done = 0; done < size && !gpu_failed(self->owner); done += FERRY_SLOT_BYTES) {
    ferry_slot *slot = free_slot(self);
    slot->destination = NULL;
    slot->size = MINIMUM(size - done, (size_t)FERRY_SLOT_BYTES);
    copy_on_host(self, (host_copy){memory_of(self, slot), (const char *)host + done, slot->size});
    send(self, slot, (char *)array + done, memory_of(self, slot));
  }
}

void ferry_download(ferry *self, void *host, const void *array, size_t size) {
  for (size_t done = 0; done < size && !gpu_failed(self->owner); done += FERRY_SLOT_BYTES) {
    ferry_slot *slot = free_slot(self);
    slot->destination = (char *)host + done;
    slot->size = MINIMUM(size - done, (size_t)FERRY_SLOT_BYTES);
    send(self, slot, memory_of(self, slot), (const char *)array + done);
  }
}

void ferry_drain(ferry *self) {
  for (size_t i = 0; i < FERRY_SLOTS; i++) free_slot(self);
}
