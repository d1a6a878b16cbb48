#include "services/parameter/pull.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/random.h"
#include "services/parameter/push.h"

enum { DEFAULT_LEASE_SECONDS = 600, MAX_DECLARED = UPDATE_MAX_OUTPUTS - 1 };

void weights_clear(weights *self) {
  paged_release(self->content);
  state_release(self->pinned);
  *self = (weights){.place = self->place};
}

bool pull_check_request(const PbWeightsRequest *request, update_output *view, status *error) {
  if (request && !(request->lease_seconds >= 0)) {
    return status_fail(error, STATUS_INVALID, "lease_seconds must be 0 or more, not %g",
                       request->lease_seconds);
  }
  return view_from_message(request ? request->view : NULL, view, error);
}

bool pull_prepare(const definition *shape, const PbWeightsRequest *request,
                  const update_output *view, pager *room, weights *result, status *error) {
  size_t size = stash_bytes(shape, view->type);
  if (request && request->stash) {
    result->content = paged_yielding(paged_create(room, size, error));
  } else if (result->place) {
    result->content = paged_wrap(NULL, result->place, size);
  } else if (view->ahead == 0 && view->type == DTYPE_FP32) {
    return true;
  } else {
    result->content = paged_create(room, size, error);
  }
  return result->content != NULL;
}

static update_offload choose_processor(const state *source, const update_output *view,
                                       struct accelerator *gpu) {
  const update_plan *plan = source->definition->plan;
  bool is_there = state_is_on_gpu(source);
  bool is_heavy = view->ahead > 0 && view->predictor == PREDICT_MSNAG && update_is_heavy(plan);
  return (update_offload){(is_there || is_heavy) && update_can_offload(plan) ? gpu : NULL,
                          is_there};
}

bool pull_predict(const state *source, const gradient *pending, update_output view, paged *target,
                  resources *shared, status *error) {
  paging pass = {0};
  update_step_args args = {.gradient = gradient_read(pending, &pass),
                           .outputs = &view,
                           .offload = choose_processor(source, &view, shared->room.gpu)};
  update_state arrays = state_open(source, false, args.offload.unit, &pass);
  args.from = &arrays;
  view.data = paging_write(&pass, target);
  args.feed = paging_feed(&pass);
  bool ok = update_predict(shared->threads, source->definition->plan, &args, error);
  free((void *)args.gradient.arrays);
  return paging_end(&pass, pager_check_gpu(&shared->room, ok, error), error);
}

static uint64_t lease(component *self, const PbWeightsRequest *request, stash item) {
  item.id = random_identifier();
  item.lease_seconds = request->lease_seconds > 0 ? request->lease_seconds : DEFAULT_LEASE_SECONDS;
  item.expires_at = clock_seconds() + item.lease_seconds;
  stash_list_add(&self->stashes, &item);
  return item.id;
}

void pull_complete(component *self, const PbWeightsRequest *request, const update_output *view,
                   bool used_pending, weights *result) {
  if (!result->content) {
    result->pinned = state_retain(self->state);
    result->content = paged_retain(self->state->arrays[STATE_WEIGHTS]);
  }
  result->type = view->type;
  result->version = self->state->version;
  if (!request || !request->stash) return;
  stash item = {.version = result->version, .view = *view, .used_pending = used_pending};
  item.content = result->content;
  result->stash = lease(self, request, item);
}

bool pull_declare(const definition *shape, uint64_t version, PbDeclaredStash *const *declared,
                  size_t count, pager *room, stash_list *list, status *error) {
  if (count > MAX_DECLARED) {
    return status_fail(error, STATUS_INVALID, "%zu stashes are declared, where the limit is %d",
                       count, MAX_DECLARED);
  }
  for (size_t i = 0; i < count; i++) {
    stash item = {.version = version, .until_version = declared[i]->until_version};
    if (item.until_version <= version) {
      return status_fail(error, STATUS_INVALID,
                         "a stash of version %" PRIu64 " cannot end at version %" PRIu64, version,
                         item.until_version);
    }
    if (!view_from_message(declared[i]->view, &item.view, error) ||
        !definition_check_view(shape, &item.view, error) ||
        !stash_list_add_new(list, item, shape, room, error)) {
      return false;
    }
  }
  return true;
}

const stash *pull_find_stash(component *self, uint64_t id, const PbStashKey *key, status *error) {
  if (!key) {
    const stash *found = stash_list_use(&self->stashes, id, clock_seconds());
    if (!found) {
      status_set(error, STATUS_NOT_FOUND,
                 "there is no stash %" PRIu64 ": it was released, or its lease ran out", id);
    }
    return found;
  }
  update_output view;
  if (!view_from_message(key->view, &view, error)) return NULL;
  const stash *found = stash_list_match(&self->stashes, key->version, &view, true);
  if (!found) {
    status_set(error, STATUS_NOT_FOUND,
               "it is at version %" PRIu64 ", and has no declared stash of version %" PRIu64
               ", %d ahead, in %s",
               self->state->version, key->version, view.ahead, dtype_name(view.type));
  }
  return found;
}

bool pull_check_room(const component *self, size_t more, status *error) {
  return self->stashes.count + more <= STASH_MAX_COUNT ||
         status_fail(error, STATUS_EXHAUSTED,
                     "it has %zu stashes, where the limit is %d: release some", self->stashes.count,
                     STASH_MAX_COUNT);
}

static bool send_stash(component *self, const PbWeightsRequest *request, stash item,
                       weights *result, status *error) {
  if (request && request->view && (dtype)request->view->dtype != item.view.type) {
    return status_fail(error, STATUS_INVALID, "stash %" PRIu64 " is in %s, not %s", item.id,
                       dtype_name(item.view.type), dtype_name((dtype)request->view->dtype));
  }
  result->type = item.view.type;
  result->version = item.version;
  result->stash = request && request->stash ? lease(self, request, item) : 0;
  result->content = paged_retain(item.content);
  return true;
}

// Needs CLAIM_STATE to be free, and releases the lock while it computes.
static bool send_present(component *self, const PbWeightsRequest *request, update_output *view,
                         const gather_round *pending, weights *result, status *error) {
  const state *source = self->state;
  resources *shared = self->shared;
  component_begin(self, CLAIM_STATE);
  gradient_sum sum = {0};
  bool ok =
      pull_prepare(source->definition, request, view, &shared->room, result, error) &&
      push_sum(pending, shared, &sum, error) &&
      (!result->content || pull_predict(source, sum.total, *view, result->content, shared, error));
  gradient_destroy(sum.owned);
  component_end(self, CLAIM_STATE);
  if (ok) pull_complete(self, request, view, pending != NULL, result);
  return ok;
}

static const gather_round *find_pending(component *self, const PbPullRequest *request,
                                        const update_output *view) {
  if (request->ignore_pending || view->ahead == 0 ||
      self->state->definition->message->independent) {
    return NULL;
  }
  const gather_round *round =
      gather_find(component_gather(self, &(push_id){0}), self->state->version + 1);
  return round && round->pushes ? round : NULL;
}

static bool pull_locked(component *self, const PbPullRequest *request, uint64_t generation,
                        const waiter *caller, weights *result, status *error) {
  update_output view;
  const PbWeightsRequest *wanted = request->weights;
  if (!pull_check_request(wanted, &view, error)) return false;
  bool is_exact = request->source_case == PB_PULL_REQUEST__SOURCE_VERSION;
  PbStashKey key = PB_STASH_KEY__INIT;
  key.version =
      is_exact || request->source_case == PB_PULL_REQUEST__SOURCE_AT_LEAST ? request->version : 0;
  key.view = wanted ? wanted->view : NULL;
  for (;;) {
    if (!component_await(self, CLAIM_NONE, generation, caller, error)) return false;
    if (!pull_check_room(self, wanted && wanted->stash, error)) return false;
    if (request->source_case == PB_PULL_REQUEST__SOURCE_STASH) {
      const stash *found = pull_find_stash(self, request->stash, NULL, error);
      bool ok = found && send_stash(self, wanted, *found, result, error);
      if (!result->stash) result->stash = request->stash;
      return ok;
    }
    uint64_t version = self->state->version;
    if (is_exact &&
        (version > key.version || stash_list_match(&self->stashes, key.version, &view, true))) {
      const stash *found = pull_find_stash(self, 0, &key, error);
      return found && send_stash(self, wanted, *found, result, error);
    }
    if (version >= key.version && !(self->claimed & CLAIM_STATE)) break;
    if (!waiter_wait(caller, &self->changed, &self->lock, error)) return false;
  }
  const gather_round *pending = find_pending(self, request, &view);
  const stash *same =
      pending ? NULL : stash_list_match(&self->stashes, self->state->version, &view, false);
  if (same) return send_stash(self, wanted, *same, result, error);
  return send_present(self, wanted, &view, pending, result, error);
}

bool pull_weights(component *self, const PbPullRequest *request, uint64_t generation,
                  const waiter *caller, weights *result, status *error) {
  pthread_mutex_lock(&self->lock);
  bool ok = pull_locked(self, request, generation, caller, result, error);
  pthread_mutex_unlock(&self->lock);
  return ok;
}
