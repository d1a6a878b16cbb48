// A device that computes on the CPU but behaves as a GPU does. Its memory is capped, the host
// faults on touching it, its operations take no other, and what is on its streams runs only when
// something waits for it.
#ifndef TESTS_SERVICES_WORKER_MODELS_REMOTE_DEVICE_H
#define TESTS_SERVICES_WORKER_MODELS_REMOTE_DEVICE_H

#include "kernels/device.h"

typedef struct remote_counts {
  size_t held_bytes, peak_bytes;
  size_t transferred_bytes;
  size_t overlapped_bytes;     // those that did not wait for all operations queued before them
  size_t gaps_with_transfers;  // between two operations, or after the last
  size_t backward_operations;
  int64_t scored_rows;
} remote_counts;

device *remote_open(dtype precision, size_t capacity);
remote_counts *remote_counts_of(device *self);

// From now on a stream that is `eager` runs its work, and what that waits for, as it is queued.
typedef struct remote_habits {
  bool is_eager[STREAM_COUNT];
  device_event *ignored_event;  // which `ignoring_stream` does not wait for
  device_stream ignoring_stream;
} remote_habits;

remote_habits *remote_habits_of(device *self);

// In the order of their creation; NULL past the last.
device_event *remote_event(device *self, size_t index);

#endif
