// Times the optimizer's step on a sample of the model.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/update/update.h"
#include "services/base/buffer.h"
#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/worker/plan/profile.h"

enum { SAMPLE_ELEMENTS = 8 << 20, STEP_REPEATS = 3 };

// A large model's tensor alone could take all of this machine's memory.
static layout_tensor first_rows(layout_tensor tensor) {
  if (tensor.elements <= SAMPLE_ELEMENTS) return tensor;
  int64_t *rows = &tensor.shape.sizes[0];
  *rows = MAXIMUM(SAMPLE_ELEMENTS / (tensor.elements / *rows), 1);
  return tensor;
}

// From the middle of the model on, where its ordinary layers are.
static void take_sample(const profile *self, layout *sample) {
  for (size_t i = 0; i < self->layer_count; i++) {
    const layout *tensors = &self->layers[(self->layer_count / 2 + i) % self->layer_count].tensors;
    for (size_t j = 0; j < tensors->count && sample->elements < SAMPLE_ELEMENTS; j++) {
      layout_tensor part = first_rows(tensors->tensors[j]);
      status repeated;
      layout_add(sample, part.name, part.shape, &repeated);
    }
  }
}

// `values` has room for weights, a gradient, a prediction and the moments.
static bool time_steps(const update_plan *plan, const layout *sample, float *values,
                       double *seconds, status *error) {
  int64_t elements = sample->elements;
  for (int64_t i = 0; i < 2 * elements; i++) values[i] = (float)random_uniform(0, (uint64_t)i);
  update_state state = {values, values + 3 * elements, memory_new(update_counters, sample->count)};
  const void **gradients = memory_new(const void *, sample->count);
  for (size_t i = 0; i < sample->count; i++)
    gradients[i] = values + elements + sample->tensors[i].offset;
  update_output next = {values + 2 * elements, DTYPE_FP32, 1, PREDICT_LINEAR};
  update_step_args args = {.from = &state,
                           .to = &state,
                           .gradient = {gradients, DTYPE_FP32},
                           .gradient_scale = 1,
                           .outputs = &next,
                           .output_count = 1};
  pool *threads = pool_create(0);
  bool ok = true;
  *seconds = INFINITY;
  for (int i = 0; ok && i < STEP_REPEATS; i++) {
    double began = clock_seconds();
    double gap;
    double norm;
    ok = update_squared_norm(threads, plan, &args.gradient, NULL, &norm, error) &&
         update_step(threads, plan, &args, &gap, error);
    *seconds = fmin(*seconds, (clock_seconds() - began) / (double)MAXIMUM(elements, 1));
  }
  pool_destroy(threads);
  free((void *)gradients);
  free(state.counters);
  return ok;
}

bool profile_time_step(const profile *self, double *seconds, status *error) {
  layout sample = {0};
  take_sample(self, &sample);
  update_plan *plan = profile_optimizer(self, &sample, error);
  size_t count = plan ? (size_t)(3 * sample.elements + update_moment_elements(plan)) : 0;
  buffer *memory = plan ? buffer_create(count * sizeof(float), error) : NULL;
  if (memory) memset(memory->data, 0, memory->size);
  bool ok = memory && time_steps(plan, &sample, memory->data, seconds, error);
  buffer_release(memory);
  update_plan_destroy(plan);
  layout_clear(&sample);
  return ok;
}
