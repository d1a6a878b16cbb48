// Takes a step's gradients from a GPU piece by piece, as backward finishes them, and clears the
// arrays for the next step. It all happens on the outgoing stream, and the host waits for none of
// it.
#ifndef SERVICES_WORKER_STAGE_DRAIN_H
#define SERVICES_WORKER_STAGE_DRAIN_H

#include "services/worker/mirror.h"

typedef struct drain drain;

drain *drain_create(device *gpu);
void drain_destroy(drain *self);  // accepts NULL

// What is computed from now on finds the arrays cleared.
void drain_begin(drain *self);

// Sends a piece of one of the arrays, after all that has been queued for compute.
void drain_piece(drain *self, const mirror *arrays, size_t count, const void *piece, size_t size);

// Sends the rest of those that are `used`, and clears them. The host has it all at `arrived`.
void drain_end(drain *self, const mirror *arrays, const bool *used, size_t count,
               device_event *arrived);

#endif
