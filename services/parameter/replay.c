#include "services/parameter/replay.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/parameter/logbook.h"
#include "services/parameter/receipt.h"
#include "services/parameter/step.h"

bool replay_accepts(const PbRecord *record) {
  switch (record->kind_case) {
    case PB_RECORD__KIND_STEP:
      return record->step->request && record->step->gradient && record->step->receipt &&
             record->step->receipt->step;
    case PB_RECORD__KIND_PUSH:
      return record->push->writer && record->push->gradient;
    default:
      return record->kind_case == PB_RECORD__KIND_STASH && record->stash->id;
  }
}

static gradient *read_gradient(const component *self, record_id id, const PbGradient *description,
                               status *error) {
  definition *shape = self->state->definition;
  dtype type;
  selection chosen = {0};
  paged *bytes = NULL;
  if (gradient_select(shape, description, &type, &chosen, error)) {
    bytes =
        paged_load(&self->shared->room, id, 0, (size_t)chosen.elements * dtype_size(type), error);
  }
  gradient *result = bytes ? gradient_create(shape, &chosen, type, bytes) : NULL;
  free(chosen.runs);
  return result;
}

static bool read_stash(component *self, record_id id, size_t array, const PbView *view, stash item,
                       status *error) {
  item.expires_at = clock_seconds() + item.lease_seconds;
  stash_list read = {0};
  bool ok = view_from_message(view, &item.view, error) &&
            snapshot_read_stash(&self->shared->room, id, array, self->state->definition, item,
                                &read, error);
  pthread_mutex_lock(&self->lock);
  if (ok) stash_list_add(&self->stashes, &read.items[0]);
  pthread_mutex_unlock(&self->lock);
  stash_list_clear(&read);
  return ok;
}

// Opens the receipt's step with `sum` as all of its gradient, or with NULL drops that step.
static void set_round(component *self, const PbReceipt *receipt, const gradient *sum) {
  status unused;
  pthread_mutex_lock(&self->lock);
  component_await(self, CLAIM_STATE, 0, NULL, &unused);
  if (sum) {
    gather_round *round = gather_find(receipt_restore(self, receipt), receipt->step);
    if (round && round->count) round->contributions[0].carried = sum;
  } else {
    gather_clear(component_gather(self, &(push_id){receipt->step, receipt->group}));
  }
  pthread_mutex_unlock(&self->lock);
}

// The step goes the way of a call, with the logged sum as its first contributor's only gradient.
bool replay_step(component *self, record_id id, const PbLoggedStep *logged, status *error) {
  if (logged->version != self->state->version + 1) {
    return status_fail(error, STATUS_DAMAGED, "its log lacks step %" PRIu64,
                       self->state->version + 1);
  }
  PbStepRequest request = *logged->request;
  if (logged->gap) {
    request.gap_case = PB_STEP_REQUEST__GAP_STASH;
    request.stash = random_identifier();
    request.release_stash = true;
    stash used = {.id = request.stash, .lease_seconds = INFINITY};
    if (!read_stash(self, id, 1, logged->gap, used, error)) return false;
  }
  gradient *sum = read_gradient(self, id, logged->gradient, error);
  if (!sum) return false;
  step_call call = {&request, .from.id = {logged->receipt->step, logged->receipt->group}};
  set_round(self, logged->receipt, sum);
  bool ok = step_run(self, &call, error);
  fault_point("start.replayed");
  if (!ok) set_round(self, logged->receipt, NULL);
  gradient_destroy(sum);
  return ok;
}

static bool replay_push(component *self, record_id id, const PbLoggedPush *logged, status *error) {
  writer from = {.id = push_id_from_message(logged->writer)};
  if (from.id.step <= component_gather(self, &from.id)->applied) return true;
  gradient *pushed = read_gradient(self, id, logged->gradient, error);
  bool ok = pushed && push_gradient(self, &from, &pushed, error);
  gradient_destroy(pushed);
  return ok;
}

static bool replay_one(component *self, const stored_record *stored, status *error) {
  const PbRecord *record = stored->record;
  if (record->kind_case == PB_RECORD__KIND_STEP) {
    return record->step->version <= self->state->version ||
           replay_step(self, stored->id, record->step, error);
  }
  if (record->kind_case == PB_RECORD__KIND_PUSH)
    return replay_push(self, stored->id, record->push, error);
  const PbLoggedStash *logged = record->stash;
  return read_stash(self, stored->id, 0, logged->view, stash_from_message(logged), error);
}

bool replay_run(component *self, const stored_record *records, size_t count, status *error) {
  for (size_t i = 0; i < count; i++) logbook_note(self, records[i].id, records[i].record);
  if (!self->state) return true;
  const PbRecord *commit = history_find(&self->history, self->history.current)->record;
  for (size_t i = 0; commit->generation == self->generation && i < commit->commit->n_receipts;
       i++) {
    receipt_restore(self, commit->commit->receipts[i]);
  }
  // Steps come first, since they decide which pushes are still waiting.
  static const PbRecord__KindCase order[] = {PB_RECORD__KIND_STEP, PB_RECORD__KIND_PUSH,
                                             PB_RECORD__KIND_STASH};
  bool ok = true;
  self->is_replaying = true;
  for (size_t pass = 0; pass < ARRAY_LENGTH(order); pass++) {
    for (size_t i = 0; ok && i < count; i++) {
      bool is_due = self->log[i].kind == order[pass] && self->log[i].generation == self->generation;
      ok = !is_due || replay_one(self, &records[i], error);
    }
  }
  self->is_replaying = false;
  return ok || status_wrap(error, "cannot replay its log");
}
