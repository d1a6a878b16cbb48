#include "tests/kernels/cuda/gpt2_trial.h"

#include <stdlib.h>

#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/support/check.h"

// The noise moves biases and gains off 0 and 1, where a mistake in using them would not show.
static const void *make_weights(trial *arrays, const model_config *config, const layout *tensors) {
  float *values = memory_new(float, tensors->elements);
  for (size_t i = 0; i < tensors->count; i++) {
    model_initialize(config, 1, &tensors->tensors[i], values + tensors->tensors[i].offset);
  }
  for (int64_t i = 0; i < tensors->elements; i++) {
    values[i] += 0.05F * (float)(random_uniform(2, i) - 0.5);
  }
  const void *weights = trial_weights(arrays, "weights", tensors->elements, values);
  free(values);
  return weights;
}

gpt2_trial gpt2_trial_create(trial *arrays, const model_config *config, int64_t sequences) {
  gpt2_trial self = {0};
  assert_ok(model_check(config, 1, &error));
  model_partition_create(config, 1, &self.partition);
  assert_int_equal(self.partition.count, 1);
  model_stage stage = {arrays->device, .stages = 1, .slots = 1, .sequences = sequences,
                       .length = config->context};
  assert_ok(self.model = model_create_module(config, &stage, &error));

  const layout *tensors = &self.partition.components[0].tensors;
  int64_t rows = sequences * config->context;
  self.text = trial_draw_tokens(3, rows + 1, config->vocabulary);
  self.pass = (module_pass){.mode = MODULE_TRAIN,
                            .tokens = self.text,
                            .targets = self.text + 1,
                            .loss_scale = 1 / (float)rows};
  self.pass.weights[0] = make_weights(arrays, config, tensors);
  self.pass.gradients[0] = trial_gradient(arrays, "gradients", tensors->elements, 0);
  return self;
}

void gpt2_trial_run(gpt2_trial *self) {
  assert_ok(self->model->table->forward(self->model, &self->pass, &error));
  assert_ok(self->model->table->backward(self->model, &self->pass, &error));
}

void gpt2_trial_clear(gpt2_trial *self) {
  self->model->table->destroy(self->model);
  model_partition_clear(&self->partition);
  free(self->text);
}
