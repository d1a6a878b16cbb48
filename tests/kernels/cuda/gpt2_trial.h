// A whole GPT-2 as one stage, with seeded weights and text.
#ifndef TESTS_KERNELS_CUDA_GPT2_TRIAL_H
#define TESTS_KERNELS_CUDA_GPT2_TRIAL_H

#include "services/worker/models/model.h"
#include "tests/kernels/cuda/trial.h"

enum { GPT2_TRIAL_GRADIENTS = 1 };  // their index among the trial's arrays

typedef struct gpt2_trial {
  model_partition partition;
  module *model;
  int32_t *text;
  module_pass pass;
} gpt2_trial;

// `arrays` must be empty, and gets the weights and the gradients.
gpt2_trial gpt2_trial_create(trial *arrays, const model_config *config, int64_t sequences);

// Forward and backward.
void gpt2_trial_run(gpt2_trial *self);

void gpt2_trial_clear(gpt2_trial *self);

#endif
