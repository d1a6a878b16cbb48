// Follows a GPU that the stage runs ahead of. A thread waits for each point that the stage has
// marked in the compute stream, adds up the GPU's busy and idle time between them, and does what
// had to wait for the GPU. Without a GPU all that happens at once, by the host's clock.
#ifndef SERVICES_WORKER_STAGE_TRAIL_H
#define SERVICES_WORKER_STAGE_TRAIL_H

#include "kernels/device.h"
#include "services/worker/crew.h"
#include "services/worker/records/trace_format.h"

typedef struct trail trail;

trail *trail_create(crew *threads, device *gpu, status *error);

// Waits for the GPU, whose arrays are then at rest. The crew must have failed, unless trail_settle
// has succeeded. Accepts NULL.
void trail_destroy(trail *self);

// Work begins or ends here. If the GPU has failed, the crew does, and no later task is done.
void trail_mark(trail *self, bool is_working);

typedef struct trail_task {
  void (*run)(const struct trail_task *self);
  void *context, *item;
  int64_t number;
  trace_mark span;
  double began;
} trail_task;

// Does the task once the GPU has reached the latest mark, after all earlier tasks.
void trail_then(trail *self, trail_task task);

// Waits until all tasks are done.
bool trail_settle(trail *self, status *error);

typedef struct trail_times {
  double busy_seconds, idle_seconds;
} trail_times;

// For tasks: the times since this was last called.
trail_times trail_take_times(trail *self);

#endif
