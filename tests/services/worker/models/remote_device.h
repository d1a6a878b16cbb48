// A device that computes on the CPU but behaves as a GPU does. Its memory is capped, the host
// faults on touching it, its operations take no other, and they wait in a queue until someone waits
// for them.
#ifndef TESTS_SERVICES_WORKER_MODELS_REMOTE_DEVICE_H
#define TESTS_SERVICES_WORKER_MODELS_REMOTE_DEVICE_H

#include "kernels/device.h"

typedef struct remote_counts {
  size_t held_bytes, peak_bytes;
  size_t transferred_bytes;
  size_t overlapped_bytes;  // those transferred while operations were queued
  size_t backward_operations;
} remote_counts;

device *remote_open(dtype precision, size_t capacity);
remote_counts *remote_counts_of(device *self);

#endif
