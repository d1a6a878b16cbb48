#include "services/parameter/state.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/rpc/message.h"

state *state_create_empty(definition *shape) {
  state *self = memory_new(state, 1);
  self->references = 1;
  self->definition = definition_retain(shape);
  return self;
}

size_t state_array_bytes(const definition *shape, state_array array) {
  if (array == STATE_COUNTERS) return shape->tensors.count * sizeof(update_counters);
  int64_t elements =
      array == STATE_WEIGHTS ? shape->tensors.elements : update_moment_elements(shape->plan);
  return (size_t)elements * sizeof(float);
}

size_t state_bytes(const definition *shape) {
  size_t total = 0;
  for (state_array i = 0; i < STATE_ARRAYS; i++) total += state_array_bytes(shape, i);
  return total;
}

static paged *create_counters(const definition *shape, status *error) {
  buffer *memory = buffer_create(state_array_bytes(shape, STATE_COUNTERS), error);
  return memory ? paged_wrap(memory, memory->data, memory->size) : NULL;
}

bool state_leaves_array(const definition *shape, state_array array, const pager *room) {
  return room->leaves_moments && array == STATE_MOMENTS &&
         state_array_bytes(shape, array) > PIECE_BYTES;
}

static paged *create_array(const definition *shape, state_array array, pager *room, bool may_reside,
                           status *error) {
  if (array == STATE_COUNTERS) return create_counters(shape, error);
  size_t size = state_array_bytes(shape, array);
  if (!may_reside) return paged_create_stored(room, size, error);
  paged *left =
      state_leaves_array(shape, array, room) ? paged_create_stored(room, size, error) : NULL;
  return left ? left : paged_create(room, size, error);
}

state *state_create(definition *shape, pager *room, status *error) {
  // Memory counts as taken only once it is filled, so the machine is asked for all of it at once.
  status shortage;
  bool may_reside = buffer_check_room(MINIMUM(state_bytes(shape), room->memory_bytes), &shortage);
  state *self = state_create_empty(shape);
  for (state_array i = 0; i < STATE_ARRAYS; i++) {
    self->arrays[i] = create_array(shape, i, room, may_reside, error);
    if (self->arrays[i]) continue;
    state_release(self);
    return NULL;
  }
  return self;
}

state *state_create_on_gpu(definition *shape, pager *room) {
  size_t bytes = state_array_bytes(shape, STATE_WEIGHTS) + state_array_bytes(shape, STATE_MOMENTS);
  if (room->gpu_bytes_in_use + bytes > room->gpu_bytes) return NULL;
  state *self = state_create_empty(shape);
  status shortage;
  for (state_array i = 0; i < STATE_ARRAYS; i++) {
    self->arrays[i] = i == STATE_COUNTERS ? create_counters(shape, &shortage)
                                          : paged_create_on_gpu(room, state_array_bytes(shape, i));
    if (self->arrays[i]) continue;
    state_release(self);
    return NULL;
  }
  return self;
}

void state_zero_moments(state *self, pool *threads) {
  if (!paged_is_resident(self->arrays[STATE_MOMENTS])) return;
  array_span moments = {.target = self->arrays[STATE_MOMENTS]->data,
                        .count = update_moment_elements(self->definition->plan)};
  arrays_cast(threads, &moments, 1, DTYPE_FP32, DTYPE_FP32);
}

bool state_is_resident(const state *self) {
  return paged_is_resident(self->arrays[STATE_WEIGHTS]) &&
         paged_is_resident(self->arrays[STATE_MOMENTS]);
}

bool state_fetch(state *self, pager *room, status *error) {
  size_t stored = 0;
  for (state_array i = 0; i < STATE_ARRAYS; i++) {
    if (!paged_is_resident(self->arrays[i])) stored += self->arrays[i]->size;
  }
  return !stored || !pager_has_room(room, stored) ||
         (paged_fetch(&self->arrays[STATE_WEIGHTS], error) &&
          paged_fetch(&self->arrays[STATE_MOMENTS], error));
}

state *state_retain(state *self) {
  self->references++;
  return self;
}

void state_release(state *self) {
  if (!self || --self->references) return;
  for (state_array i = 0; i < STATE_ARRAYS; i++) paged_release(self->arrays[i]);
  definition_release(self->definition);
  free(self);
}

static update_counters *counters_of(const state *self) {
  return self->arrays[STATE_COUNTERS]->data;
}

update_state state_read(const state *self, paging *pass) {
  return (update_state){(float *)paging_read(pass, self->arrays[STATE_WEIGHTS]),
                        (float *)paging_read(pass, self->arrays[STATE_MOMENTS]), counters_of(self),
                        self->version};
}

update_state state_write(state *self, paging *pass) {
  return (update_state){paging_write(pass, self->arrays[STATE_WEIGHTS]),
                        paging_write(pass, self->arrays[STATE_MOMENTS]), counters_of(self),
                        self->version};
}

update_state state_open(const state *self, bool writes, const struct accelerator *unit,
                        paging *pass) {
  if (!unit || !state_is_on_gpu(self))
    return writes ? state_write((state *)self, pass) : state_read(self, pass);
  return (update_state){self->arrays[STATE_WEIGHTS]->on_gpu, self->arrays[STATE_MOMENTS]->on_gpu,
                        counters_of(self), self->version};
}

static bool find_moment(const definition *shape, const PbMoment *wanted, update_moment *moment,
                        status *error) {
  const layout_tensor *tensor = layout_find(&shape->tensors, wanted->tensor);
  if (!tensor) return status_fail(error, STATUS_INVALID, "there is no tensor '%s'", wanted->tensor);
  size_t position = (size_t)(tensor - shape->tensors.tensors);
  for (size_t i = 0; update_find_moment(shape->plan, position, i, moment); i++) {
    if (strcmp(moment->name, wanted->name) != 0) continue;
    tensor_shape given;
    if (!shape_from_sizes(wanted->shape, wanted->n_shape, &given, error)) return false;
    return shape_equal(&given, &moment->shape) ||
           status_fail(error, STATUS_INVALID, "'%s' of tensor '%s' has shape %s, not %s",
                       moment->name, tensor->name, shape_format(&moment->shape).text,
                       shape_format(&given).text);
  }
  return status_fail(error, STATUS_INVALID, "the optimizer keeps no '%s' for tensor '%s'",
                     wanted->name, tensor->name);
}

struct iovec *state_pieces(const state *self, const update_state *arrays, const PbState *message,
                           status *error) {
  struct iovec *pieces = memory_new(struct iovec, 1 + message->n_moments);
  pieces[0] = (struct iovec){arrays->weights, self->arrays[STATE_WEIGHTS]->size};
  for (size_t i = 0; i < message->n_moments; i++) {
    update_moment moment;
    if (!find_moment(self->definition, message->moments[i], &moment, error)) {
      free(pieces);
      return NULL;
    }
    pieces[1 + i] =
        (struct iovec){arrays->moments + moment.offset, (size_t)moment.elements * sizeof(float)};
  }
  return pieces;
}

static void describe_counters(update_counters *counters, PbCounters *message) {
  message->steps = counters->steps;
  message->stepped_last = counters->stepped_last != 0;
  message->last_rate = counters->last_rate;
  message->highest_rate = counters->highest_rate;
  message->scalars = counters->scalars;
  message->n_scalars = ARRAY_LENGTH(counters->scalars);
}

static PbMoment *describe_moment(char *tensor, update_moment *moment) {
  PbMoment message = PB_MOMENT__INIT;
  message.tensor = tensor;
  message.name = (char *)moment->name;
  message.shape = moment->shape.sizes;
  message.n_shape = (size_t)moment->shape.rank;
  return rpc_copy(&message);
}

PbState *state_describe(const state *self) {
  const layout *tensors = &self->definition->tensors;
  PbState message = PB_STATE__INIT;
  message.definition = self->definition->message;
  message.version = self->version;
  message.skipped_steps = self->skipped_steps;
  message.n_counters = tensors->count;
  message.counters = (PbCounters **)rpc_new_list(&pb_counters__descriptor, tensors->count);
  for (size_t i = 0; i < tensors->count; i++) {
    describe_counters(&counters_of(self)[i], message.counters[i]);
    update_moment moment;
    for (size_t j = 0; update_find_moment(self->definition->plan, i, j, &moment); j++) {
      memory_append(message.moments, message.n_moments) =
          describe_moment(tensors->tensors[i].name, &moment);
    }
  }
  PbState *copy = rpc_copy(&message);
  for (size_t i = 0; i < message.n_moments; i++) rpc_free(message.moments[i]);
  free((void *)message.moments);
  free((void *)message.counters);
  return copy;
}

static bool read_counters(const PbState *message, state *self, status *error) {
  const layout *tensors = &self->definition->tensors;
  if (message->n_counters && message->n_counters != tensors->count) {
    return status_fail(error, STATUS_INVALID, "%zu counters came for %zu tensors",
                       message->n_counters, tensors->count);
  }
  for (size_t i = 0; i < message->n_counters; i++) {
    const PbCounters *given = message->counters[i];
    update_counters *counters = &counters_of(self)[i];
    if (given->n_scalars > ARRAY_LENGTH(counters->scalars) || !isfinite(given->last_rate) ||
        !isfinite(given->highest_rate) || (given->stepped_last && given->steps == 0)) {
      return status_fail(error, STATUS_INVALID, "the counters of tensor '%s' are not possible",
                         tensors->tensors[i].name);
    }
    *counters = (update_counters){given->steps, given->stepped_last != 0, given->last_rate,
                                  given->highest_rate};
    for (size_t j = 0; j < given->n_scalars; j++) counters->scalars[j] = given->scalars[j];
  }
  return true;
}

state *state_from_message(const PbState *message, pager *room, status *error) {
  definition *shape = definition_create(message ? message->definition : NULL, error);
  state *self = shape && message ? state_create(shape, room, error) : NULL;
  definition_release(shape);
  if (!self) return NULL;
  self->version = message->version;
  self->skipped_steps = message->skipped_steps;
  memset(self->arrays[STATE_COUNTERS]->data, 0, self->arrays[STATE_COUNTERS]->size);
  if (read_counters(message, self, error)) return self;
  state_release(self);
  return NULL;
}
