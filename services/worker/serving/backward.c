// A batch of Backward calls, whose Forwards had the same weights, mode and state.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/serving/runner.h"

// A call whose ticket is open.
typedef struct member {
  errand *asked;
  ticket *shown;
  int64_t replay_row;  // where its replay begins in the batch
} member;

typedef struct attempt {
  runner *owner;
  member *members;
  size_t count;
  buffer *inputs, *d_outputs;  // bundles
  runner_result result;
  bool drops_gradient;  // that of the weights
} attempt;

static void answer_repeat(errand *asked, const ticket *spent) {
  if (!asked->request_id || asked->request_id != spent->request_id) {
    status_set(&asked->outcome, STATUS_CONFLICT,
               "the Forward with ticket %" PRIu64 " has had its Backward, which counts once",
               spent->id);
    return;
  }
  buffer_release(asked->answer);
  asked->answer = buffer_retain(spent->answer);
  asked->version = spent->answer_version;
}

// A second call with one ticket is left for later.
static void admit(attempt *self, errand *asked, ticket *shown) {
  member joining = {asked, shown, self->result.rows};
  for (const member *each = self->members; each < self->members + self->count; each++) {
    if (each->shown == shown) return;
    if (each->shown->forward == shown->forward) joining.replay_row = each->replay_row;
  }
  if (joining.replay_row == self->result.rows) self->result.rows += shown->forward->rows;
  memory_append(self->members, self->count) = joining;
}

static int64_t first_row(const member *self) { return self->replay_row + self->shown->first_row; }

// The outputs of a replay's other calls get gradients of zero.
static bool gather(attempt *self, status *error) {
  const runner *owner = self->owner;
  int64_t rows = self->result.rows;
  self->inputs = bundle_create(&owner->inputs, rows, error);
  if (self->inputs) self->d_outputs = bundle_create(&owner->d_outputs, rows, error);
  if (!self->d_outputs) return false;
  for (size_t i = 0; i < owner->d_outputs.count; i++) {
    memset(bundle_at(&owner->d_outputs, self->d_outputs->data, i, 0), 0,
           owner->d_outputs.tensors[i].row_bytes * (size_t)rows);
  }
  int64_t filled = 0;
  for (const member *each = self->members; each < self->members + self->count; each++) {
    const replay *forward = each->shown->forward;
    if (each->replay_row == filled) {
      bundle_put(&owner->inputs, self->inputs->data, (bundle_span){filled, forward->rows},
                 forward->inputs->data);
      filled += forward->rows;
    }
    bundle_put(&owner->d_outputs, self->d_outputs->data,
               (bundle_span){first_row(each), each->asked->item.rows}, each->asked->given->data);
  }
  return true;
}

static bool teaches(const attempt *self) {
  return self->owner->weights.learns && self->members->shown->facts.trains && !self->drops_gradient;
}

// What the repeated forward does to the state is undone, so buffers are updated once.
static bool compute(attempt *self, status *error) {
  runner *owner = self->owner;
  learner *weights = &owner->weights;
  const replay *forward = self->members->shown->forward;
  module_pass pass = {.mode = forward->mode,
                      .input = self->inputs->data,
                      .input_size = self->inputs->size,
                      .d_output = self->d_outputs->data,
                      .d_output_size = self->d_outputs->size,
                      .outlet = runner_outlet(&self->result)};
  uint64_t version = weights->job->stash ? forward->version : weights->version;
  if (!learner_lend(weights, version, &pass, error)) return false;
  if (teaches(self)) learner_lend_gradient(weights, owner->module->reports_gradients, &pass);
  if (forward->state != owner->state && !runner_restore(owner, forward->state)) return false;
  bool ok = owner->module->table->backward(owner->module, &pass, error);
  return runner_restore(owner, owner->state) && ok;
}

static bool answer(const attempt *self, status *error) {
  for (const member *each = self->members; each < self->members + self->count; each++) {
    if (!runner_answer(each->asked, &self->result, first_row(each), error)) return false;
  }
  return true;
}

// A call that is replayed with others' rows may be blameless: their zeros times an infinity are
// NaN.
static bool screen_gradient(attempt *self, status *error) {
  if (!teaches(self) || learner_check_gradient(&self->owner->weights, error)) return true;
  self->drops_gradient = self->count == 1 && self->members->asked->item.rows < self->result.rows;
  if (self->drops_gradient) log_warning("a Backward teaches nothing: %s", error->message);
  return self->drops_gradient;
}

// Tickets are spent first, so that a step stashes no weights for them.
static bool conclude(const attempt *self) {
  runner *owner = self->owner;
  learner *weights = &owner->weights;
  for (const member *each = self->members; each < self->members + self->count; each++) {
    tickets_spend(&owner->kept, each->shown, each->asked->request_id, each->asked->answer);
  }
  uint64_t before = weights->version;
  if (teaches(self) && !learner_add(weights, (int64_t)self->count, &owner->failure)) return false;
  for (const member *each = self->members; each < self->members + self->count; each++) {
    each->shown->answer_version = each->asked->version = weights->version;
  }
  if (weights->version == before) return true;
  owner->is_changed = true;
  if (weights->job->stash) runner_note_change(owner);
  return !learner_is_commit_due(weights) || runner_commit(owner, false);
}

static bool is_member(const attempt *self, const errand *asked) {
  for (size_t i = 0; i < self->count; i++) {
    if (self->members[i].asked == asked) return true;
  }
  return false;
}

static int compare_serials(const void *a, const void *b) {
  uint64_t first = (*(errand *const *)a)->serial;
  uint64_t second = (*(errand *const *)b)->serial;
  return (first > second) - (first < second);
}

// Rows are in the order of their Forwards, so that a module can know the batch it has just
// computed.
bool runner_backward(runner *self, errand **batch, size_t count, status *error) {
  qsort((void *)batch, count, sizeof(errand *), compare_serials);
  attempt now = {self, .result = {&self->d_inputs}};
  for (size_t i = 0; i < count; i++) {
    ticket *shown = tickets_find(&self->kept, batch[i]->ticket, &batch[i]->outcome);
    if (shown && shown->forward) admit(&now, batch[i], shown);
  }
  bool ok = !now.count || (gather(&now, error) && compute(&now, error) && answer(&now, error) &&
                           screen_gradient(&now, error) && conclude(&now));
  for (size_t i = 0; ok && i < count; i++) {
    const ticket *shown = tickets_find(&self->kept, batch[i]->ticket, &batch[i]->outcome);
    if (shown && !is_member(&now, batch[i])) answer_repeat(batch[i], shown);
  }
  buffer_release(now.result.bundle);
  buffer_release(now.d_outputs);
  buffer_release(now.inputs);
  free(now.members);
  return ok;
}
