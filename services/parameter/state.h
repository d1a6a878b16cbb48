// One version's weights and optimizer state. A step changes it in place only while nothing else
// refers to it and it is resident or on the GPU, so a reference is a snapshot.
#ifndef SERVICES_PARAMETER_STATE_H
#define SERVICES_PARAMETER_STATE_H

#include <sys/uio.h>

#include "services/parameter/definition.h"
#include "services/parameter/paging.h"

typedef enum state_array { STATE_WEIGHTS, STATE_MOMENTS, STATE_COUNTERS, STATE_ARRAYS } state_array;

typedef struct state {
  atomic_int references;
  definition *definition;
  paged *arrays[STATE_ARRAYS];  // the counters are always resident
  uint64_t version, skipped_steps;
} state;

// At version 0, with no arrays yet.
state *state_create_empty(definition *shape);
size_t state_array_bytes(const definition *shape, state_array array);
size_t state_bytes(const definition *shape);

// Whether this array is to lie in the store although there may be room for it.
bool state_leaves_array(const definition *shape, state_array array, const pager *room);

// At version 0, with arrays of unspecified content.
state *state_create(definition *shape, pager *room, status *error);

// The same with weights and moments on the GPU, for a step to write. NULL if there is no room.
state *state_create_on_gpu(definition *shape, pager *room);

// As before the first step. It is for a new state.
void state_zero_moments(state *self, pool *threads);

// Brings it into memory if there is room for all of it. The caller's must be the only reference.
bool state_fetch(state *self, pager *room, status *error);
bool state_is_resident(const state *self);

static inline bool state_is_on_gpu(const state *self) {
  return self->arrays[STATE_WEIGHTS]->on_gpu != NULL;
}

state *state_retain(state *self);
void state_release(state *self);  // accepts NULL

// Its arrays, at their addresses in a pass.
update_state state_read(const state *self, paging *pass);
update_state state_write(state *self, paging *pass);

// The same for a pass that `unit`, which may be NULL, takes part in: one on the GPU is used there.
update_state state_open(const state *self, bool writes, const struct accelerator *unit,
                        paging *pass);

// The places of the data that a State message describes: the weights, then each listed moment.
// The caller frees the result, which has 1 + message->n_moments pieces.
struct iovec *state_pieces(const state *self, const update_state *arrays, const PbState *message,
                           status *error);

// For rpc_free.
PbState *state_describe(const state *self);

// A state with the message's definition, version and counters. Weights and moments are yet to be
// written, so a size that is only claimed takes no memory.
state *state_from_message(const PbState *message, pager *room, status *error);

#endif
