#include "services/worker/stage/drain.h"

#include <stdlib.h>

#include "services/base/memory.h"

// Addresses on the device.
typedef struct range {
  uintptr_t start, end;
} range;

struct drain {
  device *gpu;
  const device_streams *streams;
  device_event *computed, *cleared;
  range *sent;  // in this step
  size_t sent_count;
};

drain *drain_create(device *gpu) {
  const device_streams *streams = gpu->table->streams;
  drain made = {gpu, streams, streams->create_event(gpu), streams->create_event(gpu)};
  return memory_copy(&made, sizeof made);
}

void drain_destroy(drain *self) {
  if (!self) return;
  self->streams->destroy_event(self->gpu, self->computed);
  self->streams->destroy_event(self->gpu, self->cleared);
  free(self->sent);
  free(self);
}

void drain_begin(drain *self) { self->streams->await(self->gpu, STREAM_COMPUTE, self->cleared); }

static void follow_compute(const drain *self) {
  self->streams->record(self->gpu, STREAM_COMPUTE, self->computed);
  self->streams->await(self->gpu, STREAM_OUT, self->computed);
}

// It is empty for an array that stays in the host's memory.
static range range_of(const mirror *array) {
  uintptr_t start = (uintptr_t)array->array;
  return (range){start, start + (array->array == array->host ? 0 : array->size)};
}

// Copies as much of the range as lies in the array.
static void send(const drain *self, const mirror *array, range wanted) {
  range whole = range_of(array);
  range part = {MAXIMUM(wanted.start, whole.start), MINIMUM(wanted.end, whole.end)};
  if (part.start >= part.end) return;
  size_t offset = part.start - whole.start;
  self->streams->copy(self->gpu, STREAM_OUT, (char *)array->host + offset,
                      (char *)array->array + offset, part.end - part.start);
}

void drain_piece(drain *self, const mirror *arrays, size_t count, const void *piece, size_t size) {
  range wanted = {(uintptr_t)piece, (uintptr_t)piece + size};
  memory_append(self->sent, self->sent_count) = wanted;
  follow_compute(self);
  for (size_t i = 0; i < count; i++) send(self, &arrays[i], wanted);
}

static int compare_starts(const void *first, const void *second) {
  uintptr_t a = ((const range *)first)->start;
  uintptr_t b = ((const range *)second)->start;
  return (a > b) - (a < b);
}

static void send_gaps(const drain *self, const mirror *array) {
  uintptr_t start = 0;
  for (size_t i = 0; i < self->sent_count; i++) {
    send(self, array, (range){start, self->sent[i].start});
    start = MAXIMUM(start, self->sent[i].end);
  }
  send(self, array, (range){start, UINTPTR_MAX});
}

void drain_end(drain *self, const mirror *arrays, const bool *used, size_t count,
               device_event *arrived) {
  if (self->sent_count) qsort(self->sent, self->sent_count, sizeof(range), compare_starts);
  follow_compute(self);
  for (size_t i = 0; i < count; i++) {
    if (used[i]) send_gaps(self, &arrays[i]);
  }
  self->streams->record(self->gpu, STREAM_OUT, arrived);
  for (size_t i = 0; i < count; i++) {
    if (used[i] && arrays[i].array != arrays[i].host)
      self->streams->zero(self->gpu, STREAM_OUT, arrays[i].array, arrays[i].size);
  }
  self->streams->record(self->gpu, STREAM_OUT, self->cleared);
  free(self->sent);
  self->sent = NULL;
  self->sent_count = 0;
}
