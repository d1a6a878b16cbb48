// Modules' own state, such as batch statistics, on its way into commits and between replicas.
//
// In the metadata of a stage's component it is "states": a list by replica, each in base64.
#ifndef SERVICES_WORKER_RECOVERY_STATES_H
#define SERVICES_WORKER_RECOVERY_STATES_H

#include "services/worker/team.h"

// With the stage's other replicas: sets *states to that list, or to NULL if the module has no
// state. `step` names the occasion.
bool states_collect(const team *owner, module *source, int64_t step, json_t **states,
                    status *error);

// With the stage's other replicas: gives all of them the average of their states.
bool states_average(const team *owner, module *target, int64_t step, status *error);

typedef struct state_list {
  module_bytes *items;
  size_t count;
} state_list;

state_list state_list_create(size_t count);

// Appends to a list by stage what the metadata of a stage's commit holds.
void states_add_stage(json_t *by_stage, const json_t *progress);

// One replica's state of each stage, from a list by stage of those lists or nulls. A replica that
// the run did not have gets the first one's. The caller clears `result`, also on failure.
bool states_decode(const json_t *by_stage, int replica, state_list *result, status *error);
void state_list_clear(state_list *self);

// Does nothing if no stage has saved any.
bool states_restore(const team *owner, module *target, const json_t *by_stage, status *error);

#endif
