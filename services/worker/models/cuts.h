// Which stage has which blocks. model.h declares the cuts.
#ifndef SERVICES_WORKER_MODELS_CUTS_H
#define SERVICES_WORKER_MODELS_CUTS_H

#include "services/worker/models/block.h"

typedef struct block_range {
  int64_t first, end;
} block_range;

// From what model_cut gives.
block_range cuts_range_of(const int64_t *first_layers, int stage, int stages);

block_range cuts_blocks_of(const model_config *config, int stage, int stages);

// Floating-point operations for each token of a sequence of `length`. `lowest` is the place where
// backward ends.
typedef struct block_work {
  double forward, backward;
} block_work;
block_work cuts_work_of(const model_config *config, int64_t index, int64_t length, int64_t lowest);

#endif
