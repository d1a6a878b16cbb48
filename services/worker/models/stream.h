// Takes a pass through a stage's blocks, and brings each one's weights to where the device reads.
#ifndef SERVICES_WORKER_MODELS_STREAM_H
#define SERVICES_WORKER_MODELS_STREAM_H

#include "services/worker/models/run.h"

size_t stream_window_bytes(const transformer *stage);

// Visits the stage's blocks from `first` to `last`, in either direction, with self->block and
// self->memory set. If the stage transfers, the block before leaves the device and the next one
// arrives while the visit's operations run. It returns when all is complete.
typedef void block_visit(run *self, int position, void *context);
bool stream_walk(run *self, int first, int last, block_visit *visit, void *context, status *error);

#endif
