// Weights on their way out: true, predicted or stashed.
#ifndef SERVICES_PARAMETER_PULL_H
#define SERVICES_PARAMETER_PULL_H

#include "services/parameter/component.h"

// All of one version's tensors, end to end.
typedef struct weights {
  void *place;  // set by the caller, or NULL: where it would like them, to save a copy
  const void *data;
  dtype type;
  uint64_t version, stash;
  buffer *memory;  // one of these holds `data` still, unless it is at `place`
  state *pinned;
} weights;

void weights_clear(weights *self);

// The caller clears `result`, also on failure.
bool pull_weights(component *self, const PbPullRequest *request, uint64_t generation,
                  const waiter *caller, weights *result, status *error);

// The rest is shared with steps, which make weights too.

bool pull_check_request(const PbWeightsRequest *request, update_output *view, status *error);

// Sets view->data to where the weights are to be written, or to NULL if the state's own will do.
bool pull_prepare(const definition *shape, const PbWeightsRequest *request, update_output *view,
                  weights *result, status *error);

// Completes `result` from the present state, and stashes it if asked. It needs the lock.
void pull_complete(component *self, const PbWeightsRequest *request, const update_output *view,
                   bool used_pending, weights *result);

// Adds stashes of `version` to `list`, and their places, which are yet to be filled, to `outputs`.
bool pull_declare(const definition *shape, uint64_t version, PbDeclaredStash *const *declared,
                  size_t count, stash_list *list, update_output *outputs, status *error);

// Finds a stash by its id, or if that is 0 by its key. It needs the lock.
const stash *pull_find_stash(component *self, uint64_t id, const PbStashKey *key, status *error);

// Refuses if `more` stashes would pass the limit. It needs the lock.
bool pull_check_room(const component *self, size_t more, status *error);

#endif
