#include "services/worker/stage.h"

#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/worker/fetcher.h"
#include "services/worker/stepper.h"

// A micro-batch between its forward and its backward.
typedef struct flight {
  module_pass pass;
  parcel_label label;
  parcel *input;
  int32_t *tokens, *targets;
} flight;

typedef struct stage {
  stage_options with;
  const job *job;
  int rank;
  bool is_first, is_last;
  schedule plan;
  schedule_position position;
  double committed_at;

  fetcher *fetchers[MODULE_MAX_COMPONENTS];
  stepper *stepper;
  float *gradients[MODULE_MAX_COMPONENTS];
  flight *flights;  // by slot
  int slots;
  buffer *batches;  // behind the flights' tokens and targets
} stage;

static bool follow_plan(stage *self, status *error) {
  for (size_t i = 0; i < self->with.team->used_count; i++) {
    if (!fetcher_follow(self->fetchers[i], &self->plan, self->position, error)) return false;
  }
  return true;
}

static bool fetch_weights(stage *self, schedule_action next, module_pass *pass, status *error) {
  for (size_t i = 0; i < self->with.team->used_count; i++) {
    pass->weights[i] = fetcher_next(self->fetchers[i], next, error);
    if (!pass->weights[i]) return false;
  }
  return true;
}

// The first stage's decision, announced with a step's last micro-batch, which no stage has seen.
static parcel_label choose_label(stage *self, int64_t number) {
  parcel_label label = {.number = number};
  int64_t step = number / self->plan.step_every + 1;
  if (number < 0 || (number + 1) % self->plan.step_every || step == self->plan.steps) return label;
  label.stop = *self->with.stop;
  bool is_due = self->job->commit_every
                    ? step % self->job->commit_every == 0
                    : clock_seconds() - self->committed_at >= self->job->commit_seconds;
  if (is_due || label.stop) label.commit_step = step;
  if (is_due) self->committed_at = clock_seconds();
  return label;
}

// Runs the module's forward on the flight's input, and sends the output on unless it is a repeat.
static bool compute_forward(stage *self, flight *current, bool is_repeat, status *error) {
  module *computer = self->with.module;
  if (self->is_last) return computer->table->forward(computer, &current->pass, error);
  parcel *output = links_begin_send(self->with.links, LINK_NEXT, error);
  if (!output) return false;
  current->pass.output = output->tensor.array;
  if (!computer->table->forward(computer, &current->pass, error)) return false;
  if (is_repeat) {
    links_cancel_send(self->with.links, LINK_NEXT, output);
    return true;
  }
  output->label = current->label;
  links_send(self->with.links, LINK_NEXT, output);
  return true;
}

// Training micro-batches are numbered from 0 up, and those of an evaluation from -1 down.
static bool take_and_forward(stage *self, flight *current, int64_t number, status *error) {
  if (self->is_first) {
    current->label = choose_label(self, number);
  } else {
    current->input = links_receive(self->with.links, LINK_PREVIOUS, number, error);
    if (!current->input) return false;
    current->label = current->input->label;
    current->pass.input = current->input->tensor.array;
  }
  return compute_forward(self, current, false, error);
}

static void release_input(stage *self, flight *done) {
  if (done->input) links_give_back(self->with.links, LINK_PREVIOUS, done->input);
  done->input = NULL;
}

static flight *begin_flight(stage *self, int64_t number, module_mode mode) {
  flight *current = &self->flights[number % self->slots];
  int64_t targets_per_step = self->job->step_every * self->job->micro_batch * self->job->length;
  current->pass = (module_pass){.mode = mode,
                                .slot = (int)(number % self->slots),
                                .tokens = current->tokens,
                                .targets = current->targets,
                                .loss_scale = (float)(1 / (double)targets_per_step)};
  return current;
}

static bool forward(stage *self, schedule_action next, status *error) {
  flight *current = begin_flight(self, next.number, MODULE_TRAIN);
  text_training_batch(self->with.data, next.number, current->tokens, current->targets);
  if (!fetch_weights(self, next, &current->pass, error) ||
      !take_and_forward(self, current, next.number, error)) {
    return false;
  }
  if (!current->label.stop) return true;
  self->plan.end_step = current->label.commit_step;
  return follow_plan(self, error);
}

static bool evaluate(stage *self, schedule_action next, status *error) {
  double began = clock_seconds();
  // The slot of the forward that comes next is free.
  flight *current = begin_flight(self, self->position.forwards, MODULE_EVALUATE);
  if (!fetch_weights(self, next, &current->pass, error)) return false;
  int64_t batches = MINIMUM(text_held_out_batches(self->with.data), self->job->eval_batches);
  int64_t targets = 0;
  double loss = 0;
  for (int64_t i = 0; i < batches; i++) {
    targets += text_held_out_batch(self->with.data, i, current->tokens, current->targets);
    if (!take_and_forward(self, current, -1 - i, error)) return false;
    loss += current->pass.loss;
    release_input(self, current);
  }
  return journal_end_evaluation(self->with.journal, next.number, loss / (double)targets, began,
                                error);
}

static bool compute_backward(stage *self, flight *current, status *error) {
  links *neighbours = self->with.links;
  parcel *received = NULL;
  if (!self->is_last) {
    received = links_receive(neighbours, LINK_NEXT, current->label.number, error);
    if (!received) return false;
    current->pass.d_output = received->tensor.array;
  }
  parcel *sent = NULL;
  if (!self->is_first) {
    sent = links_begin_send(neighbours, LINK_PREVIOUS, error);
    if (!sent) return false;
    current->pass.d_input = sent->tensor.array;
  }
  if (!self->with.module->table->backward(self->with.module, &current->pass, error)) return false;
  if (sent) {
    sent->label = (parcel_label){.number = current->label.number};
    links_send(neighbours, LINK_PREVIOUS, sent);
  }
  if (received) links_give_back(neighbours, LINK_NEXT, received);
  release_input(self, current);
  return true;
}

static bool end_step(stage *self, const parcel_label *label, status *error) {
  // The commit at a stop is made once everything is at rest.
  step_order order = {.step = label->number / self->plan.step_every + 1,
                      .commits = label->commit_step && !label->stop};
  if (!journal_end_step(self->with.journal, &self->plan, order.step, error)) return false;
  if (order.commits && !journal_checkpoint(self->with.journal, &order.metadata, error))
    return false;
  stepper_submit(self->stepper, order);
  return true;
}

static bool backward(stage *self, schedule_action next, status *error) {
  flight *current = &self->flights[next.number % self->slots];
  int64_t within_step = next.number % self->plan.step_every;
  if (within_step == 0 && !stepper_begin(self->stepper, self->gradients, error)) return false;
  for (size_t i = 0; i < MODULE_MAX_COMPONENTS; i++)
    current->pass.gradients[i] = self->gradients[i];
  if (!fetch_weights(self, next, &current->pass, error)) return false;
  bool recomputes = schedule_recomputes(&self->plan, self->rank);
  if (recomputes && !compute_forward(self, current, true, error)) return false;
  if (!compute_backward(self, current, error)) return false;
  self->with.journal->loss += current->pass.loss * current->pass.loss_scale;
  return within_step + 1 < self->plan.step_every || end_step(self, &current->label, error);
}

static bool allocate_flights(stage *self, status *error) {
  size_t tokens = (size_t)(self->job->micro_batch * self->job->length);
  self->flights = memory_new(flight, (size_t)self->slots);
  self->batches = buffer_create(2 * tokens * (size_t)self->slots * sizeof(int32_t), error);
  if (!self->batches) return false;
  for (int i = 0; i < self->slots; i++) {
    flight *each = &self->flights[i];
    each->tokens = (int32_t *)self->batches->data + 2 * tokens * (size_t)i;
    each->targets = each->tokens + tokens;
  }
  return true;
}

static bool open_stage(stage *self, status *error) {
  const stage_options *with = &self->with;
  size_t sizes[LINK_SIDES] = {with->module->input_bytes, with->module->output_bytes};
  for (link_side side = 0; side < LINK_SIDES; side++) {
    if (!links_provide(with->links, side, with->device, sizes[side], self->slots, error))
      return false;
  }
  for (size_t i = 0; i < with->team->used_count; i++) {
    self->fetchers[i] = fetcher_create(with->team, with->team->used[i], with->device);
  }
  self->stepper = stepper_create(with->team, with->device, error);
  return self->stepper && allocate_flights(self, error) && follow_plan(self, error);
}

static void close_stage(stage *self) {
  for (size_t i = 0; i < MODULE_MAX_COMPONENTS; i++) fetcher_destroy(self->fetchers[i]);
  stepper_destroy(self->stepper);
  buffer_release(self->batches);
  free(self->flights);
}

static bool run_actions(stage *self, status *error) {
  static bool (*const handlers[])(stage *, schedule_action, status *) = {
      [ACTION_FORWARD] = forward, [ACTION_BACKWARD] = backward, [ACTION_EVALUATE] = evaluate};
  for (;;) {
    schedule_action next = schedule_advance(&self->plan, self->rank, &self->position);
    if (next.kind == ACTION_END) return stepper_finish(self->stepper, error);
    if (!handlers[next.kind](self, next, error)) return false;
  }
}

bool stage_run(const stage_options *options, int64_t *end_step, status *error) {
  const team *owner = options->team;
  stage self = {.with = *options,
                .job = owner->job,
                .rank = owner->rank,
                .is_first = owner->rank == 0,
                .is_last = owner->rank == owner->schedule.stages - 1,
                .plan = owner->schedule,
                .position = options->start,
                .committed_at = clock_seconds(),
                .slots = schedule_slots(&owner->schedule, owner->rank)};
  bool ok =
      (open_stage(&self, error) && run_actions(&self, error)) || crew_fail(owner->crew, error);
  *end_step = self.plan.end_step;
  close_stage(&self);
  return ok;
}
