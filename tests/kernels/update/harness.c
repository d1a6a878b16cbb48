#include "tests/kernels/update/harness.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/keys.h"
#include "services/base/memory.h"

static bool add_tensors(layout *tensors, json_t *shapes, status *error) {
  const char *name;
  json_t *sizes;
  json_object_foreach(shapes, name, sizes) {
    tensor_shape shape = {.rank = (int)MINIMUM(json_array_size(sizes), LAYOUT_MAX_RANK)};
    for (int i = 0; i < shape.rank; i++) {
      shape.sizes[i] = json_integer_value(json_array_get(sizes, i));
    }
    if (!layout_add(tensors, name, shape, error)) return false;
  }
  return true;
}

static bool create_state(harness *self, update_state *state, int fill, status *error) {
  size_t weights = (size_t)(self->tensors.elements + 15) / 16 * 16;
  size_t bytes = (weights + (size_t)update_moment_elements(self->plan)) * sizeof(float);
  buffer *memory = self->memory[state == &self->spare] = buffer_create(bytes, error);
  if (!memory) return false;
  state->weights = memset(memory->data, fill, bytes);
  state->moments = state->weights + weights;
  state->counters = memory_new(update_counters, self->tensors.count);
  memset(state->counters, fill, self->tensors.count * sizeof(update_counters));
  return true;
}

harness *harness_create(const char *settings, int threads, status *error) {
  harness *self = memory_new(harness, 1);
  char *text = memory_string(settings);
  for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
  json_t *all = keys_parse(text, "the harness's settings", error);
  free(text);
  update_settings chosen = {.optimizer = json_object_get(all, "optimizer"),
                            .schedule = json_object_get(all, "lr_schedule"),
                            .gap_aware = json_is_true(json_object_get(all, "gap_aware"))};
  if (all && add_tensors(&self->tensors, json_object_get(all, "shapes"), error)) {
    self->plan = update_plan_create(&self->tensors, &chosen, error);
  }
  json_decref(all);
  if (!self->plan || !create_state(self, &self->state, 0, error)) {
    harness_destroy(self);
    return NULL;
  }
  self->threads = pool_create(threads);
  return self;
}

void harness_destroy(harness *self) {
  pool_destroy(self->threads);
  update_plan_destroy(self->plan);
  layout_clear(&self->tensors);
  free(self->state.counters);
  free(self->spare.counters);
  for (size_t i = 0; i < ARRAY_LENGTH(self->memory); i++) buffer_release(self->memory[i]);
  buffer_trim(0);
  free(self);
}

bool harness_step(harness *self, const update_step_args *args, bool in_place, double *gap,
                  status *error) {
  if (!in_place && !self->spare.weights && !create_state(self, &self->spare, 0x5a, error)) {
    return false;
  }
  update_step_args complete = *args;
  complete.from = &self->state;
  complete.to = in_place ? &self->state : &self->spare;
  if (!update_step(self->threads, self->plan, &complete, gap, error)) return false;
  if (!in_place) {
    update_state old = self->state;
    self->state = self->spare;
    self->spare = old;
  }
  return true;
}

bool harness_predict(const harness *self, const update_tensors *pending,
                     const update_output *output, status *error) {
  update_step_args args = {.from = &self->state, .outputs = output};
  if (pending) args.gradient = *pending;
  return update_predict(self->threads, self->plan, &args, error);
}

double harness_squared_norm(const harness *self, const update_tensors *gradient) {
  double total;
  update_squared_norm(self->threads, self->plan, gradient, NULL, &total, NULL);
  return total;
}

double harness_rate(const harness *self, size_t group, uint64_t version) {
  return update_rate(self->plan, group, version);
}

bool harness_find_moment(const harness *self, size_t tensor, size_t index, update_moment *moment) {
  return update_find_moment(self->plan, tensor, index, moment);
}
