// A conduit carries bytes one way, from a device's memory in one process to that in another,
// without the host's memory. Its two ends agree on every call by other means. One thread at a time
// uses it.
#ifndef KERNELS_CONDUIT_H
#define KERNELS_CONDUIT_H

#include "kernels/device.h"

typedef enum conduit_kind {
  // Between two GPUs. The ends move at the same time, and a process must have one such move under
  // way at most: NCCL may deadlock when a GPU has several, unless all GPUs start them in one order.
  CONDUIT_NCCL,
  // On one GPU. The sender's move ends before the receiver's begins, and so on in turn.
  CONDUIT_IPC,
} conduit_kind;

typedef struct conduit_options {
  conduit_kind kind;
  bool is_sender;
  size_t capacity;  // the most bytes in a move on one GPU
  // A call that waits for the other end gives up after so long, or when it is interrupted.
  double limit_seconds;
  bool (*interrupted)(void *context);
  void *context;
} conduit_options;

// What the sender needs to find the receiver.
typedef struct conduit_ticket {
  uint8_t bytes[128];
} conduit_ticket;

typedef struct conduit conduit;

// After a failure a conduit can only be closed and destroyed.
typedef struct conduit_table {
  bool (*invite)(conduit *self, conduit_ticket *ticket, status *error);  // on the receiver
  bool (*connect)(conduit *self, const conduit_ticket *ticket, status *error);
  // Sends or receives, beside the device's queue, and is done with the array when it returns.
  // What has been received is valid only if the sender's move has succeeded too.
  bool (*move)(conduit *self, void *array, size_t size, status *error);
  // Destroying may wait until the other end is closed or dead, and closing never waits. So a
  // process closes all its conduits before it destroys any.
  void (*close)(conduit *self);
  void (*destroy)(conduit *self);
} conduit_table;

struct conduit {
  const conduit_table *table;
  conduit_options options;
};

// Equal in two processes if they share a device.
typedef struct device_identity {
  char text[128];
} device_identity;

// A device's part in this.
typedef struct conduit_source {
  device_identity (*identify)(device *self);
  conduit *(*open)(device *self, const conduit_options *options, status *error);
  // sum[i] += term[i], rounded as on the host. Any thread may call it, as it may `transfer`.
  bool (*add)(device *self, float *sum, const float *term, size_t count, status *error);
} conduit_source;

#endif
