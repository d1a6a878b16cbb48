// Takes a pass through a stage's blocks, and brings each one's weights to where the device reads.
#ifndef SERVICES_WORKER_MODELS_STREAM_H
#define SERVICES_WORKER_MODELS_STREAM_H

#include "services/worker/models/run.h"

void stream_size_berths(transformer *stage);

// Visits the stage's blocks from `first` to `last`, in either direction, with self->block and
// self->memory set. If the stage transfers, earlier blocks leave the device and later ones arrive
// while a visit's operations run, also across passes. It only queues all that.
typedef void block_visit(run *self, int position, void *context);
void stream_walk(run *self, int first, int last, block_visit *visit, void *context);

#endif
