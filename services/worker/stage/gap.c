#include "services/worker/stage/gap.h"

#include <math.h>
#include <string.h>

static bool is_sgd(const job *settings) {
  return !strcmp(json_string_value(json_object_get(settings->optimizer, "type")), "sgd");
}

void gap_choose(gap_choice *self, const team *owner, const part *target, PbStepRequest *request) {
  const job *settings = owner->job;
  int64_t step = (int64_t)request->writer->step;
  schedule_action first = {ACTION_BACKWARD, (step - 1) * owner->schedule.step_every};
  weights_key oldest = schedule_weights(&owner->schedule, owner->stage, target->delay, first);
  *self = (gap_choice){team_view(owner, oldest.ahead), PB_STASH_KEY__INIT};
  self->stash.version = (uint64_t)oldest.version;
  self->stash.view = &self->view;
  request->one_step_late =
      settings->gap_aware && !settings->stash && is_sgd(settings) && oldest.version == step - 2;
  if (request->one_step_late) return;

  bool were_true = weights_key_equal(oldest, (weights_key){step - 1, 0});
  bool is_due = settings->gap_every && step % settings->gap_every == 0;
  self->is_known = settings->gap_aware || is_due || were_true;
  if (!settings->gap_aware && (were_true || !is_due)) return;
  request->gap_case = PB_STEP_REQUEST__GAP_DECLARED_STASH;
  request->declared_stash = &self->stash;
}

double gap_found(const gap_choice *self, const PbStepResponse *response) {
  return self->is_known ? response->gap : NAN;
}
