// Where to cut a row of layers, and which device takes each stage. Pure.
#ifndef SERVICES_WORKER_PLAN_PLACEMENT_H
#define SERVICES_WORKER_PLAN_PLACEMENT_H

#include <stdbool.h>
#include <stddef.h>

#include "services/worker/partition.h"

typedef struct placement {
  int stages, devices;
  size_t first_layers[PARTITION_MAX_STAGES + 1];  // a stage ends where the next one begins
  int device_of[PARTITION_MAX_STAGES];
} placement;

typedef struct placement_problem {
  const double *costs;  // by layer
  size_t layers;        // at least `stages`
  int stages, devices;  // at most as many devices as stages
  // The memory of a stage with the layers [first, end), and that of a device. NULL for no bound.
  double (*bytes)(const void *context, int stage, size_t first, size_t end);
  const void *context;
  double room;
} placement_problem;

// Mixed-pipe (Eliad et al., 2021): even cuts, then each stage to the least loaded device, and then
// moves of boundaries and stages while they relieve the fullest or else the heaviest device.
placement placement_find(const placement_problem *problem);

#endif
