#include "services/parameter/withdraw.h"

#include <inttypes.h>

#include "services/parameter/logbook.h"

static bool refuse_forgotten(const component *self, status *error) {
  return status_fail(error, STATUS_CONFLICT,
                     "it is at version %" PRIu64
                     ", and no longer knows whether the call that was cut off counted",
                     self->state->version);
}

static bool withdraw_one(component *self, const push_id *id, uint64_t known_version, bool *counted,
                         status *error) {
  if (self->state->definition->message->independent && !component_find_gather(self, id)) {
    // Its steps are in no other writer's numbering, so only the version shows that it made none.
    return self->state->version == known_version || refuse_forgotten(self, error);
  }
  return gather_withdraw(component_gather(self, id), id, counted) || refuse_forgotten(self, error);
}

bool withdraw_run(component *self, const writer *from, const PbWithdrawRequest *request,
                  bool *counted, status *error) {
  const push_id *id = &from->id;
  *counted = false;
  pthread_mutex_lock(&self->lock);
  bool ok = component_await(self, CLAIM_STATE, from->generation, from->caller, error) &&
            (request->all ? gather_withdraw_all(component_gather(self, id), id, error)
                          : withdraw_one(self, id, request->known_version, counted, error));
  if (ok && !*counted) {
    self->withdrawn[self->withdrawals++ % COMPONENT_WITHDRAWN] = id->request_id;
    pthread_cond_broadcast(&self->changed);
  }
  if (ok && request->all) logbook_disown_pushes(self);
  pthread_mutex_unlock(&self->lock);
  // Pushes that are dropped must not come back with a restart.
  return ok && (!request->all || logbook_sweep(self, error));
}
