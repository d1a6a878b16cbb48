// A batch of Forward calls.
#include "services/worker/serving/runner.h"

typedef struct attempt {
  runner *owner;
  errand **batch;
  size_t count;
  module_mode mode;
  buffer *inputs;  // a bundle
  runner_result result;
  buffer *state;  // after the pass
} attempt;

static bool compute(attempt *self, status *error) {
  runner *owner = self->owner;
  for (size_t i = 0; i < self->count; i++) self->result.rows += self->batch[i]->item.rows;
  self->inputs = bundle_create(&owner->inputs, self->result.rows, error);
  if (!self->inputs) return false;
  bundle_span span = {0};
  for (size_t i = 0; i < self->count; i++, span.first += span.rows) {
    span.rows = self->batch[i]->item.rows;
    bundle_put(&owner->inputs, self->inputs->data, span, self->batch[i]->given->data);
  }
  module_pass pass = {.mode = self->mode,
                      .input = self->inputs->data,
                      .input_size = self->inputs->size,
                      .outlet = runner_outlet(&self->result)};
  for (size_t i = 0; i < self->count; i++) pass.will_repeat |= !self->batch[i]->keeps;
  return learner_lend(&owner->weights, owner->weights.version, &pass, error) &&
         owner->module->table->forward(owner->module, &pass, error) &&
         runner_save(owner, &self->state, error);
}

static bool answer(const attempt *self, status *error) {
  int64_t first_row = 0;
  for (size_t i = 0; i < self->count; first_row += self->batch[i++]->item.rows) {
    if (!runner_answer(self->batch[i], &self->result, first_row, error)) return false;
    self->batch[i]->version = self->owner->weights.version;
  }
  return true;
}

static uint64_t choose_group(const attempt *self, bool is_joint) {
  runner *owner = self->owner;
  uint64_t *group = &owner->groups[self->batch[0]->item.group];
  if (is_joint || !*group) *group = GROUP_FIRST_BACKWARD + owner->group_count++;
  return *group;
}

// A forward that has changed the state can be repeated only on the whole batch.
static bool issue_tickets(const attempt *self, status *error) {
  runner *owner = self->owner;
  bool is_joint = self->state != owner->state;
  replay model = {.mode = self->mode, .state = owner->state};
  if (is_joint && model.state) model.bytes = model.state->size;
  size_t keepers = 0;
  size_t bytes = model.bytes;
  for (size_t i = 0; i < self->count; i++) {
    keepers += self->batch[i]->keeps;
    if (is_joint || self->batch[i]->keeps) bytes += tickets_cost(self->batch[i]->given->size);
  }
  if (!keepers) return true;
  if (!tickets_make_room(&owner->kept, bytes, error)) return false;
  replay *joint = NULL;
  if (is_joint) {
    model.rows = self->result.rows;
    model.inputs =
        bundle_take(&owner->inputs, self->inputs->data, (bundle_span){0, model.rows}, error);
    if (!model.inputs) return false;
    joint = tickets_keep(&owner->kept, &model);
  }
  ticket_facts facts = {choose_group(self, is_joint), .trains = self->mode == MODULE_TRAIN};
  int64_t first_row = 0;
  for (size_t i = 0; i < self->count; first_row += self->batch[i++]->item.rows) {
    errand *each = self->batch[i];
    if (!each->keeps) continue;
    facts.rows = model.rows = each->item.rows;
    if (!joint) model.inputs = buffer_retain(each->given);
    replay *forward = joint ? joint : tickets_keep(&owner->kept, &model);
    each->ticket = tickets_issue(&owner->kept, forward, joint ? first_row : 0, facts);
  }
  return true;
}

bool runner_forward(runner *self, errand **batch, size_t count, status *error) {
  module_mode mode = batch[0]->item.group == GROUP_TRAIN ? MODULE_TRAIN : MODULE_EVALUATE;
  attempt now = {self, batch, count, mode, .result = {&self->outputs}};
  bool ok = compute(&now, error) && answer(&now, error) && issue_tickets(&now, error);
  if (!ok) runner_restore(self, self->state);
  if (ok && now.state != self->state) {
    buffer *before = self->state;
    self->state = now.state;
    now.state = before;
    runner_note_change(self);
  }
  buffer_release(now.state);
  buffer_release(now.result.bundle);
  buffer_release(now.inputs);
  return ok;
}
