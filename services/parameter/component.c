#include "services/parameter/component.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/parameter/gradient.h"
#include "services/rpc/message.h"

component *component_create(const char *name, resources *shared) {
  component *self = memory_new(component, 1);
  self->references = 1;
  self->name = memory_string(name);
  self->shared = shared;
  return self;
}

component *component_retain(component *self) {
  self->references++;
  return self;
}

static writer_group *take_group(component *self, size_t index) {
  writer_group *taken = self->groups[index];
  self->group_count--;
  for (size_t i = index; i < self->group_count; i++) self->groups[i] = self->groups[i + 1];
  return taken;
}

static void drop_group(component *self, size_t index) {
  writer_group *dropped = take_group(self, index);
  gather_clear(&dropped->gather);
  free(dropped);
}

void component_install(component *self, snapshot *content, uint64_t generation) {
  while (self->group_count) drop_group(self, self->group_count - 1);
  snapshot old = {self->state, self->stashes};
  self->state = content->state;
  self->stashes = content->stashes;
  self->generation = generation;
  *content = (snapshot){0};
  snapshot_clear(&old);
}

void component_release(component *self) {
  if (!self || --self->references) return;
  if (self->has_committer) pthread_join(self->committer, NULL);
  component_install(self, &(snapshot){0}, 0);
  history_clear(&self->history);
  free((void *)self->groups);
  free(self->log);
  free(self->name);
  free(self);
}

static bool check_generation(const component *self, uint64_t generation, status *error) {
  if (!self->state) return status_fail(error, STATUS_NOT_FOUND, "there is no such component");
  if (generation == 0 || generation == self->generation) return true;
  return status_fail(error, STATUS_CONFLICT,
                     "the component was rewound, loaded or restarted, and is at version %" PRIu64
                     " of generation %" PRIu64 ", while the request is of generation %" PRIu64,
                     self->state->version, self->generation, generation);
}

bool component_await(component *self, claim needed, uint64_t generation, const waiter *caller,
                     status *error) {
  while (self->claimed & (int)needed) {
    if (!waiter_wait(caller, &self->changed, &self->lock, error)) return false;
  }
  return check_generation(self, generation, error);
}

void component_begin(component *self, claim taken) {
  self->claimed |= (int)taken;
  pthread_mutex_unlock(&self->lock);
}

void component_end(component *self, claim taken) {
  pthread_mutex_lock(&self->lock);
  self->claimed &= ~(int)taken;
  pthread_cond_broadcast(&self->changed);
}

definition *component_definition(component *self, uint64_t *generation, status *error) {
  definition *found = NULL;
  pthread_mutex_lock(&self->lock);
  if (check_generation(self, *generation, error)) {
    found = definition_retain(self->state->definition);
    *generation = self->generation;
  }
  pthread_mutex_unlock(&self->lock);
  return found;
}

bool component_version(component *self, uint64_t *version) {
  pthread_mutex_lock(&self->lock);
  bool exists = self->state != NULL;
  if (exists) *version = self->state->version;
  pthread_mutex_unlock(&self->lock);
  return exists;
}

state *component_pin(component *self, const waiter *caller, uint64_t *generation, status *error) {
  pthread_mutex_lock(&self->lock);
  bool ok = component_await(self, CLAIM_STATE, *generation, caller, error);
  state *pinned = ok ? state_retain(self->state) : NULL;
  *generation = self->generation;
  pthread_mutex_unlock(&self->lock);
  return pinned;
}

static void discard_gradient(void *folded) { gradient_destroy(folded); }

static uint64_t group_of(const component *self, const push_id *id) {
  return self->state->definition->message->independent ? id->contributor : 0;
}

static size_t find_group(const component *self, const push_id *id) {
  size_t index = 0;
  while (index < self->group_count && self->groups[index]->contributor != group_of(self, id))
    index++;
  return index;
}

const gather *component_find_gather(const component *self, const push_id *id) {
  size_t index = find_group(self, id);
  return index < self->group_count ? &self->groups[index]->gather : NULL;
}

bool component_check_wanted(const component *self, const push_id *id, status *error) {
  for (size_t i = 0; id->request_id && i < MINIMUM(self->withdrawals, COMPONENT_WITHDRAWN); i++) {
    if (self->withdrawn[i] != id->request_id) continue;
    return status_fail(error, STATUS_CONFLICT, "request %" PRIu64 " was withdrawn", id->request_id);
  }
  return true;
}

gather *component_gather(component *self, const push_id *id) {
  const PbDefinition *settings = self->state->definition->message;
  size_t index = find_group(self, id);
  writer_group *group = index < self->group_count ? take_group(self, index) : NULL;
  if (!group) {
    // Waiting calls are far fewer than this, so the least recently used group has none.
    if (self->group_count == GATHER_MAX_CONTRIBUTORS) drop_group(self, 0);
    group = memory_new(writer_group, 1);
    group->contributor = group_of(self, id);
    group->gather = (gather){self->state->version, settings->window, discard_gradient};
    if (settings->independent) group->gather.applied = id->step ? id->step - 1 : 0;
  }
  memory_append(self->groups, self->group_count) = group;
  return &group->gather;
}

static PbComponent *describe(const component *self, const PbDescribeRequest *request) {
  const definition *shape = self->state->definition;
  PbDefinition settings = *shape->message;
  if (request->brief) settings.n_tensors = 0;
  PbComponent message = PB_COMPONENT__INIT;
  message.name = self->name;
  message.definition = &settings;
  message.version = self->state->version;
  message.generation = self->generation;
  message.skipped_steps = self->state->skipped_steps;
  message.elements = (uint64_t)shape->tensors.elements;
  message.tensor_count = shape->tensors.count;
  message.state_bytes = state_bytes(shape);
  message.stash_count = self->stashes.count;
  for (size_t i = 0; i < self->stashes.count; i++) {
    paged *content = self->stashes.items[i].content;
    if (paged_is_resident(content)) message.stash_bytes += content->size;
  }
  message.n_commits = self->history.count;
  message.commits = (PbCommitInfo **)rpc_new_list(&pb_commit_info__descriptor, message.n_commits);
  for (size_t i = 0; i < message.n_commits; i++) {
    *message.commits[i] = *history_info(&self->history.commits[i]);
    if (!request->commit_metadata) message.commits[i]->metadata.len = 0;
  }
  const PbCommitInfo *current = history_info(history_find(&self->history, self->history.current));
  message.durable_version = definition_is_durable(shape) ? message.version : current->version;
  if (self->is_arriving) message.durable_version = 0;
  if (message.durable_version != message.version) {
    message.seconds_not_durable = (uint64_t)MAXIMUM(time(NULL) - current->unix_seconds, 0);
  }
  if (self->commit_error.code) message.commit_error = (char *)self->commit_error.message;
  PbComponent *copy = rpc_copy(&message);
  free((void *)message.commits);
  keepers_describe(&self->shared->keepers, &self->history, copy);
  return copy;
}

PbComponent *component_describe(component *self, const PbDescribeRequest *request, status *error) {
  pthread_mutex_lock(&self->lock);
  PbComponent *message = check_generation(self, 0, error) ? describe(self, request) : NULL;
  pthread_mutex_unlock(&self->lock);
  return message;
}

void component_expire(component *self) {
  pthread_mutex_lock(&self->lock);
  if (self->state) stash_list_expire(&self->stashes, self->state->version, clock_seconds());
  pthread_mutex_unlock(&self->lock);
}

void component_keep_ready(component *self) {
  size_t sizes[STATE_COUNTERS] = {0};
  pthread_mutex_lock(&self->lock);
  // The state cannot be asked where it lies: a step may be replacing its arrays.
  bool is_wanted = self->state && self->has_stepped_on_host;
  // A commit that is under way leaves such memory behind.
  bool prepares = is_wanted && !self->has_prepared && !(self->claimed & CLAIM_STORE);
  self->has_prepared |= self->has_stepped_on_host;
  for (state_array i = 0; is_wanted && i < ARRAY_LENGTH(sizes); i++) {
    sizes[i] = state_array_bytes(self->state->definition, i);
  }
  pthread_mutex_unlock(&self->lock);
  for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
    if (prepares) buffer_prepare(sizes[i], self->shared->room.memory_bytes);
    buffer_keep(sizes[i]);
  }
}
