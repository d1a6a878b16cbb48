#include "services/worker/recovery/regroup.h"

#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/rpc/tensors.h"
#include "services/worker/records/journal.h"
#include "services/worker/recovery/commits.h"
#include "services/worker/recovery/creation.h"

// One commit of the source, to which its components have been rewound.
typedef struct source_commit {
  const team *owner;
  stored_job *job;
  int64_t step;
  PbGetStateResponse **states;  // by component, without their data
  char *metadata;               // for the last of the new stages
} source_commit;

// A new component's state, as SetState takes it.
typedef struct assembly {
  const layout *tensors;
  PbState state;
  size_t found_tensors;
  buffer *data;  // the weights, the moments, and then room for any array that is not wanted
  size_t size;   // without that room
} assembly;

static size_t bytes_of(const int64_t *shape, size_t rank) {
  size_t size = sizeof(float);
  for (size_t i = 0; i < rank; i++) size *= (size_t)shape[i];
  return size;
}

static bool get_state(const source_commit *self, size_t index, rpc_data places, void *response,
                      status *error) {
  PbGetStateRequest message = PB_GET_STATE_REQUEST__INIT;
  message.component = self->job->all.found[index]->name;
  message.generation = self->job->all.found[index]->generation;
  message.describe_only = places.count == 0;
  client_request request = {&message, .receive = places, .is_rare = true};
  return team_call(self->owner, self->job->services[index], request, response, error);
}

static bool rewind_source(source_commit *self, size_t index, status *error) {
  PbComponent *component = self->job->all.found[index];
  PbRewindRequest message = PB_REWIND_REQUEST__INIT;
  message.component = component->name;
  message.generation = component->generation;
  message.label_case = PB_REWIND_REQUEST__LABEL_TAG;
  message.tag = (uint64_t)self->step;
  PbComponent *after;
  if (!team_call(self->owner, self->job->services[index], (client_request){&message},
                 (void *)&after, error)) {
    return false;
  }
  component->generation = after->generation;
  rpc_free(after);
  return get_state(self, index, (rpc_data){0}, (void *)&self->states[index], error);
}

// The journal's part, and the states of all stages, from which each new module takes its own.
static char *merge_metadata(const source_commit *self) {
  json_t *merged = json_object();
  json_t *states = json_array();
  for (size_t i = 0; i < self->job->all.count; i++) {
    json_t *own =
        survey_parse_metadata(survey_find_commit(self->job->all.found[i], self->step)->metadata);
    json_array_append(states, json_object_get(own, "states"));
    json_array_extend(states, json_object_get(own, "earlier_states"));
    if (json_object_get(own, "evaluated")) json_object_update(merged, own);
    json_decref(own);
  }
  json_object_del(merged, "states");
  json_object_set_new(merged, "earlier_states", states);
  journal_drain(merged, self->step);
  char *text = json_dumps(merged, JSON_COMPACT);
  json_decref(merged);
  return text;
}

// Returns the size of the source's largest array.
static size_t take_descriptions(assembly *self, const PbState *source) {
  size_t largest = 0;
  for (size_t i = 0; i < source->definition->n_tensors; i++) {
    const PbTensor *tensor = source->definition->tensors[i];
    size_t size = bytes_of(tensor->shape, tensor->n_shape);
    const layout_tensor *own = layout_find(self->tensors, tensor->name);
    largest = MAXIMUM(largest, size);
    if (!own || size != (size_t)own->elements * sizeof(float)) continue;
    self->state.counters[own - self->tensors->tensors] = source->counters[i];
    self->state.skipped_steps = MAXIMUM(self->state.skipped_steps, source->skipped_steps);
    self->found_tensors++;
  }
  for (size_t i = 0; i < source->n_moments; i++) {
    PbMoment *moment = source->moments[i];
    if (!layout_find(self->tensors, moment->tensor)) continue;
    memory_append(self->state.moments, self->state.n_moments) = moment;
    self->size += bytes_of(moment->shape, moment->n_shape);
  }
  return largest;
}

// `*filled` is where the next moment goes.
static bool take_data(assembly *self, const source_commit *from, size_t index, size_t *filled,
                      status *error) {
  const PbState *source = from->states[index]->state;
  size_t tensors = source->definition->n_tensors;
  struct iovec *places = memory_new(struct iovec, tensors + source->n_moments);
  char *data = self->data->data;
  bool is_wanted = false;
  for (size_t i = 0; i < tensors; i++) {
    const PbTensor *tensor = source->definition->tensors[i];
    const layout_tensor *own = layout_find(self->tensors, tensor->name);
    size_t offset = own ? (size_t)own->offset * sizeof(float) : self->size;
    places[i] = (struct iovec){data + offset, bytes_of(tensor->shape, tensor->n_shape)};
    is_wanted |= own != NULL;
  }
  for (size_t i = 0; i < source->n_moments; i++) {
    const PbMoment *moment = source->moments[i];
    bool is_own = layout_find(self->tensors, moment->tensor) != NULL;
    size_t size = bytes_of(moment->shape, moment->n_shape);
    places[tensors + i] = (struct iovec){data + (is_own ? *filled : self->size), size};
    if (is_own) *filled += size;
  }
  bool ok = !is_wanted ||
            get_state(from, index, (rpc_data){places, tensors + source->n_moments}, NULL, error);
  free(places);
  return ok;
}

static bool assemble(assembly *self, const source_commit *from, status *error) {
  size_t filled = self->size = (size_t)self->tensors->elements * sizeof(float);
  self->state.version = (uint64_t)from->step;
  self->state.n_counters = self->tensors->count;
  self->state.counters = memory_new(PbCounters *, self->tensors->count);
  size_t largest = 0;
  for (size_t i = 0; i < from->job->all.count; i++) {
    size_t own_largest = take_descriptions(self, from->states[i]->state);
    largest = MAXIMUM(largest, own_largest);
  }
  if (self->found_tensors != self->tensors->count)
    return status_fail(error, STATUS_CONFLICT,
                       "the run's commits have other tensors than its model");
  self->data = buffer_create(self->size + largest, error);
  bool ok = self->data != NULL;
  for (size_t i = 0; ok && i < from->job->all.count; i++)
    ok = take_data(self, from, i, &filled, error);
  return ok;
}

// Both calls answer with the component, whose generation the next one states.
static bool write_part(const team *owner, part *target, client_request request, status *error) {
  PbComponent *written;
  request.is_rare = true;
  if (!team_call(owner, target->service, request, (void *)&written, error)) return false;
  target->generation = written->generation;
  rpc_free(written);
  fault_point("recut.written");
  return true;
}

static bool store(const team *owner, part *target, assembly *made, char *metadata, status *error) {
  struct iovec data = {made->data->data, (size_t)made->tensors->elements * sizeof(float)};
  PbCreateRequest create = PB_CREATE_REQUEST__INIT;
  create.component = target->name;
  create.definition = made->state.definition;
  if (!target->generation &&
      !write_part(owner, target, (client_request){&create, .send = {&data, 1}}, error)) {
    return false;
  }
  team_stashes stashes;
  team_declare(owner, target, (int64_t)made->state.version, &stashes);
  PbCommitOptions commit = commits_options((int64_t)made->state.version, metadata);
  PbSetStateRequest set = PB_SET_STATE_REQUEST__INIT;
  set.component = target->name;
  set.generation = target->generation;
  set.state = &made->state;
  set.stashes = stashes.list;
  set.n_stashes = stashes.count;
  set.commit = &commit;
  data.iov_len = made->size;
  return write_part(owner, target, (client_request){&set, .send = {&data, 1}}, error);
}

static bool copy_part(const team *owner, part *target, const source_commit *from,
                      const json_t *origin, status *error) {
  assembly made = {&target->model->tensors, PB_STATE__INIT};
  made.state.definition = creation_define(owner, target, origin);
  char *metadata = target->index + 1 == owner->job->stages ? from->metadata : NULL;
  bool ok = assemble(&made, from, error) && store(owner, target, &made, metadata, error);
  buffer_release(made.data);
  free((void *)made.state.moments);
  free((void *)made.state.counters);
  rpc_free(made.state.definition);
  return ok;
}

static bool copy_commit(team *target, stored_job *source, int64_t step, const json_t *origin,
                        status *error) {
  source_commit from = {target, source, step, memory_new(PbGetStateResponse *, source->all.count)};
  from.metadata = merge_metadata(&from);
  target->schedule.drained_at = step;
  bool ok = true;
  for (size_t i = 0; ok && i < source->all.count; i++) ok = rewind_source(&from, i, error);
  for (size_t i = 0; ok && i < target->partition.count; i++)
    ok = copy_part(target, &target->parts[i], &from, origin, error);
  for (size_t i = 0; i < source->all.count; i++) rpc_free(from.states[i]);
  free((void *)from.states);
  free(from.metadata);
  return ok;
}

bool regroup_run(team *target, stored_job *source, const json_t *origin, status *error) {
  for (size_t i = 0; i < target->partition.count; i++) {
    target->parts[i].service = target->services[i % target->job->service_count];
    target->parts[i].generation = 0;
  }
  for (int64_t step = -1; (step = survey_next_complete(&source->all, step)) >= 0;) {
    if (!copy_commit(target, source, step, origin, error)) return false;
  }
  return true;
}
