// What a stage computes. A module knows nothing of optimizers, schedules or other stages.
#ifndef SERVICES_WORKER_MODULE_H
#define SERVICES_WORKER_MODULE_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/status.h"

enum { MODULE_MAX_COMPONENTS = 2 };

typedef enum module_mode {
  MODULE_TRAIN,     // keeps what backward needs in the slot
  MODULE_EVALUATE,  // uses the slot only while it runs
} module_mode;

// One micro-batch on one stage. Arrays are in the device's memory unless they are marked.
// Backward gets the same weights' values as forward did, though maybe at another address, and the
// same `input`, unchanged.
typedef struct module_pass {
  module_mode mode;
  int slot;  // below the module's number of slots; a training pass holds it until its backward
  // For each component that the stage uses, in the model's order: all its tensors end to end.
  const void *weights[MODULE_MAX_COMPONENTS];
  float *gradients[MODULE_MAX_COMPONENTS];  // backward adds to them

  const int32_t *tokens;  // first stage: [sequences, length], in host memory
  const void *input;      // the others: input_bytes
  void *output;           // all but the last: output_bytes

  const int32_t *targets;  // last stage: [sequences, length], in host memory
  float loss_scale;        // the gradients are those of loss_scale * loss
  double loss;             // set by the last stage's forward: the sum over the targets

  const void *d_output;  // backward, all but the last
  void *d_input;         // backward, all but the first
} module_pass;

typedef struct module module;

// Forward and backward return when their results are complete.
typedef struct module_table {
  bool (*forward)(module *self, module_pass *pass, status *error);
  bool (*backward)(module *self, const module_pass *pass, status *error);
  void (*destroy)(module *self);
} module_table;

struct module {
  const module_table *table;
  size_t input_bytes, output_bytes;  // 0 at the pipeline's ends
};

#endif
