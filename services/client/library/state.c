// Whole states, out of the service and into it.
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/client/library/connection.h"
#include "services/client/library/handle.h"
#include "services/client/library/payload.h"
#include "services/client/library/translate.h"

typedef struct fetched_state {
  wp_state public;
  PbGetStateResponse *message;
  buffer *values;  // or NULL
} fetched_state;

// Points a tensor at its place in `values`, if any, and adds its size to *elements.
static void place(wp_tensor *tensor, const buffer *values, size_t *elements) {
  if (values) tensor->data = (float *)values->data + *elements;
  size_t count = 1;
  for (uint32_t i = 0; i < tensor->rank; i++) count *= (size_t)tensor->shape[i];
  *elements += count;
}

static wp_counters *read_counters(const PbState *state) {
  wp_counters *list = memory_new(wp_counters, state->definition->n_tensors);
  for (size_t i = 0; i < MINIMUM(state->n_counters, state->definition->n_tensors); i++) {
    const PbCounters *given = state->counters[i];
    list[i] =
        (wp_counters){given->steps, given->stepped_last, given->last_rate, given->highest_rate};
    for (size_t j = 0; j < MINIMUM(given->n_scalars, ARRAY_LENGTH(list[i].scalars)); j++) {
      list[i].scalars[j] = given->scalars[j];
    }
  }
  return list;
}

// Fills the public part from the message, and returns the size of the data.
static size_t unfold(fetched_state *self) {
  const PbState *state = self->message->state;
  wp_tensor *weights = translate_tensors(state->definition);
  wp_moment *moments = memory_new(wp_moment, state->n_moments);
  size_t elements = 0;
  for (size_t i = 0; i < state->definition->n_tensors; i++) {
    place(&weights[i], self->values, &elements);
  }
  for (size_t i = 0; i < state->n_moments; i++) {
    const PbMoment *moment = state->moments[i];
    moments[i] =
        (wp_moment){moment->tensor, translate_tensor(moment->name, moment->shape, moment->n_shape)};
    place(&moments[i].value, self->values, &elements);
  }
  self->public = (wp_state){.settings = translate_settings(state->definition),
                            .version = state->version,
                            .skipped_steps = state->skipped_steps,
                            .weights = weights,
                            .counters = read_counters(state),
                            .tensor_count = state->definition->n_tensors,
                            .moments = moments,
                            .moment_count = state->n_moments};
  return elements * sizeof(float);
}

void wp_state_free(wp_state *state) {
  if (!state) return;
  fetched_state *self = (fetched_state *)state;
  free((void *)state->weights);
  free((void *)state->counters);
  free((void *)state->moments);
  rpc_free(self->message);
  buffer_release(self->values);
  buffer_trim(0);
  free(self);
}

// With NULL `values`, which it takes, only the description.
static wp_state *fetch(wp_component *self, visit *now, buffer *values, size_t *bytes) {
  fetched_state *state = memory_new(fetched_state, 1);
  state->values = values;
  PbGetStateRequest request = PB_GET_STATE_REQUEST__INIT;
  request.component = self->name;
  request.generation = handle_look(self).generation;
  request.describe_only = !values;
  struct iovec room = values ? (struct iovec){values->data, values->size} : (struct iovec){0};
  if (!visit_exchange(now, (client_request){&request, .receive = {&room, 1}, .is_rare = true},
                      (void *)&state->message)) {
    wp_state_free(&state->public);
    return NULL;
  }
  *bytes = unfold(state);
  return &state->public;
}

// The size cannot change between the two calls: within a generation the moments stay the same.
wp_state *wp_get_state(wp_component *component, bool describe_only, wp_call *call) {
  visit now;
  size_t bytes;
  wp_state *state =
      visit_begin(&now, component->service, call) ? fetch(component, &now, NULL, &bytes) : NULL;
  if (state && !describe_only) {
    wp_state_free(state);
    buffer *values = buffer_create(bytes, &now.error);
    state = values ? fetch(component, &now, values, &bytes) : NULL;
  }
  visit_end(&now, state != NULL);
  return state;
}

static void write_counters(const wp_state *state, PbState *message) {
  message->n_counters = state->counters ? state->tensor_count : 0;
  message->counters = (PbCounters **)rpc_new_list(&pb_counters__descriptor, message->n_counters);
  for (size_t i = 0; state->counters && i < state->tensor_count; i++) {
    const wp_counters *given = &state->counters[i];
    PbCounters *counters = message->counters[i];
    counters->steps = given->steps;
    counters->stepped_last = given->stepped_last;
    counters->last_rate = given->last_rate;
    counters->highest_rate = given->highest_rate;
    counters->scalars = (double *)given->scalars;
    counters->n_scalars = ARRAY_LENGTH(given->scalars);
  }
}

static bool write_moments(const wp_state *state, PbState *message, payload *data, status *error) {
  message->n_moments = state->moment_count;
  message->moments = (PbMoment **)rpc_new_list(&pb_moment__descriptor, message->n_moments);
  for (size_t i = 0; i < state->moment_count; i++) {
    const wp_moment *given = &state->moments[i];
    tensor_shape shape;
    if (!given->tensor) return status_fail(error, STATUS_INVALID, "a moment needs a tensor");
    if (!payload_add(data, &given->value, &shape, error)) {
      return status_wrap(error, "a moment of '%s'", given->tensor);
    }
    PbMoment *moment = message->moments[i];
    moment->tensor = (char *)given->tensor;
    moment->name = (char *)given->value.name;
    moment->shape = (int64_t *)given->value.shape;
    moment->n_shape = given->value.rank;
  }
  return true;
}

static bool send_state(wp_component *self, visit *now, PbState *state, const payload *data,
                       const wp_commit_options *commit) {
  PbCommitOptions storage;
  PbSetStateRequest request = PB_SET_STATE_REQUEST__INIT;
  request.component = self->name;
  request.generation = handle_look(self).generation;
  request.state = state;
  request.commit = translate_commit_options(commit, &storage);
  client_request call = {&request, payload_pack(data, self->service->threads),
                         .is_rare = !state->definition->client_steps};
  PbComponent *response;
  bool ok = visit_exchange(now, call, (void *)&response) &&
            handle_join(self, response, state->definition, &now->error);
  rpc_free(response);
  return ok;
}

static bool set_state(wp_component *self, visit *now, const wp_state *state,
                      const wp_commit_options *commit) {
  layout tensors = {0};
  payload data = {0};
  bool ok = payload_define(&data, state->weights, state->tensor_count, &tensors, &now->error);
  PbDefinition definition = translate_definition(&state->settings, &tensors);
  PbState message = PB_STATE__INIT;
  message.definition = &definition;
  message.version = state->version;
  message.skipped_steps = state->skipped_steps;
  write_counters(state, &message);
  ok = ok && write_moments(state, &message, &data, &now->error) &&
       payload_seal(&data, WP_WIRE_FP32, now) && send_state(self, now, &message, &data, commit);
  free((void *)message.moments);
  free((void *)message.counters);
  free((void *)definition.tensors);
  payload_clear(&data);
  layout_clear(&tensors);
  return ok;
}

bool wp_set_state(wp_component *component, const wp_state *state, const wp_commit_options *commit,
                  wp_call *call) {
  visit now;
  return handle_begin_turn(component, &now, call) &&
         handle_end_turn(component, &now, set_state(component, &now, state, commit));
}

bool wp_store(wp_component *component, const wp_tensor *tensors, size_t count, wp_bytes metadata,
              const uint64_t *version, const wp_commit_options *commit, wp_call *call) {
  visit now;
  if (!handle_begin_turn(component, &now, call)) return false;
  wp_state state = {.settings = translate_settings(component->settings),
                    .version = version ? *version : handle_look(component).version + 1,
                    .weights = tensors,
                    .tensor_count = count};
  state.settings.metadata = metadata;
  bool ok = state.settings.client_steps ||
            status_fail(&now.error, STATUS_CONFLICT,
                        "component '%s': the service steps it; storing is for client_steps",
                        component->name);
  return handle_end_turn(component, &now, ok && set_state(component, &now, &state, commit));
}
