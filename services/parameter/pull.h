// Weights on their way out: true, predicted or stashed.
#ifndef SERVICES_PARAMETER_PULL_H
#define SERVICES_PARAMETER_PULL_H

#include "services/parameter/component.h"
#include "services/parameter/gradient.h"

// All of one version's tensors, end to end.
typedef struct weights {
  void *place;  // set by the caller, or NULL: where it would like them, to save a copy
  paged *content;
  dtype type;
  uint64_t version, stash;
  state *pinned;  // if the content is its own
} weights;

void weights_clear(weights *self);

// The caller clears `result`, also on failure.
bool pull_weights(component *self, const PbPullRequest *request, uint64_t generation,
                  const waiter *caller, weights *result, status *error);

// The rest is shared with steps, which make weights too.

bool pull_check_request(const PbWeightsRequest *request, update_output *view, status *error);

// Sets result->content to where the weights are to be written, unless the state's own will do.
bool pull_prepare(const definition *shape, const PbWeightsRequest *request,
                  const update_output *view, pager *room, weights *result, status *error);

// Writes a view of the state. `pending` may be NULL.
bool pull_predict(const state *source, const gradient *pending, update_output view, paged *target,
                  resources *shared, status *error);

// Completes `result` from the present state, and stashes it if asked. It needs the lock.
void pull_complete(component *self, const PbWeightsRequest *request, const update_output *view,
                   bool used_pending, weights *result);

// Adds stashes of `version` to `list`, which are yet to be written.
bool pull_declare(const definition *shape, uint64_t version, PbDeclaredStash *const *declared,
                  size_t count, pager *room, stash_list *list, status *error);

// Finds a stash by its id, or if that is 0 by its key. It needs the lock.
const stash *pull_find_stash(component *self, uint64_t id, const PbStashKey *key, status *error);

// Refuses if `more` stashes would pass the limit. It needs the lock.
bool pull_check_room(const component *self, size_t more, status *error);

#endif
