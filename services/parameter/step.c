#include "services/parameter/step.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/parameter/commit.h"
#include "services/parameter/logbook.h"

// All that one application of a step holds. Until it is published, failing changes nothing.
typedef struct work {
  step_call *call;
  const gather_round *round;
  definition *definition;
  state *from;
  bool is_alone;  // nothing else refers to `from`
  bool in_place;
  stash gap_stash;  // its content is NULL if there is none
  gradient_sum sum;
  snapshot next;  // its stashes: the declared ones that live on, and from `new_stashes`, the step's
  size_t new_stashes;
  update_output reply;
  paging pass;
  update_step_args args;  // with addresses in that pass
  update_output outputs[UPDATE_MAX_OUTPUTS];
} work;

static void clear_work(work *step) {
  snapshot_clear(&step->next);
  gradient_destroy(step->sum.owned);
  free((void *)step->args.gradient.arrays);
  paged_release(step->gap_stash.content);
  definition_release(step->definition);
}

static bool check_request(const PbStepRequest *request, status *error) {
  if (!(request->divisor >= 0 && isfinite(request->divisor))) {
    return status_fail(error, STATUS_INVALID, "divisor must be a positive number, not %g",
                       request->divisor);
  }
  for (size_t i = 0; i < request->n_rates; i++) {
    if (request->rates[i] >= 0 && isfinite(request->rates[i])) continue;
    return status_fail(error, STATUS_INVALID, "lr must be a number of 0 or more, not %g",
                       request->rates[i]);
  }
  if (request->clipping_case && request->total_squared_norm < 0) {
    return status_fail(error, STATUS_INVALID, "total_squared_norm cannot be negative");
  }
  update_output view;
  return pull_check_request(request->weights, &view, error) &&
         commit_check_options(request->commit, error);
}

static bool check_staleness(const state *present, uint64_t based_on, status *error) {
  const PbDefinition *settings = present->definition->message;
  if (!settings->independent) return true;
  if (based_on <= present->version && present->version - based_on <= settings->max_staleness)
    return true;
  return status_fail(error, STATUS_CONFLICT,
                     "the gradient is of version %" PRIu64
                     ", but the component is at version %" PRIu64
                     " and max_staleness is %u: pull again",
                     based_on, present->version, settings->max_staleness);
}

// Takes what the step needs from the component, under its lock.
static bool collect(component *self, work *step, status *error) {
  const PbStepRequest *request = step->call->request;
  step->from = self->state;
  step->is_alone = self->state->references == 1;
  stash_list_add_declared(&step->next.stashes, &self->stashes, self->state->version + 1);
  step->new_stashes = step->next.stashes.count;
  size_t more = request->n_stashes + (request->weights && request->weights->stash);
  if (!pull_check_room(self, more, error) ||
      !check_staleness(self->state, request->based_on, error)) {
    return false;
  }
  if (!request->gap_case) return true;
  bool by_id = request->gap_case == PB_STEP_REQUEST__GAP_STASH;
  const stash *found = pull_find_stash(self, by_id ? request->stash : 0,
                                       by_id ? NULL : request->declared_stash, error);
  if (!found) return false;
  step->gap_stash = *found;
  paged_retain(found->content);
  return true;
}

static bool choose_definition(work *step, status *error) {
  const PbStepRequest *request = step->call->request;
  definition *present = step->from->definition;
  bool changes =
      *request->optimizer && strcmp(request->optimizer, present->message->optimizer) != 0;
  step->definition = changes ? definition_with_optimizer(present, request->optimizer, error)
                             : definition_retain(present);
  if (!step->definition) return false;
  size_t groups = update_group_count(step->definition->plan);
  return request->n_rates == 0 || request->n_rates == groups ||
         status_fail(error, STATUS_INVALID, "%zu rates came for %zu groups", request->n_rates,
                     groups);
}

static bool allocate(work *step, resources *shared, status *error) {
  const PbStepRequest *request = step->call->request;
  if (!choose_definition(step, error) || !push_sum(step->round, shared, &step->sum, error) ||
      !pull_declare(step->definition, step->from->version + 1, request->stashes, request->n_stashes,
                    &shared->room, &step->next.stashes, error)) {
    return false;
  }
  return (!request->weights || (pull_check_request(request->weights, &step->reply, error) &&
                                pull_prepare(step->definition, request->weights, &step->reply,
                                             &shared->room, &step->call->weights, error))) &&
         (!step->gap_stash.content || paged_fetch(&step->gap_stash.content, error));
}

// Fills the answer's norm and `skipped`, and the factor for the gradients' sum.
static bool measure(work *step, pool *threads, status *error) {
  const PbStepRequest *request = step->call->request;
  step_answer *answer = &step->call->answer;
  double divisor = request->divisor > 0 ? request->divisor : 1;
  double own;
  if (!gradient_squared_norm(step->sum.total, step->definition->plan, threads, &own, error))
    return false;
  double overall = request->clipping_case ? request->total_squared_norm : own;
  answer->grad_norm = sqrt(own) / divisor;
  answer->skipped = !isfinite(answer->grad_norm) || !isfinite(overall);
  double limit = step->definition->message->clip_norm;
  double clip = limit > 0 ? fmin(1, limit / (sqrt(overall) / divisor + 1e-6)) : 1;
  step->args.gradient_scale = answer->skipped ? 1 : clip / divisor;
  return true;
}

static void add_output(work *step, update_output view, paged *target) {
  view.data = paging_write(&step->pass, target);
  step->outputs[step->args.output_count++] = view;
}

// Puts all but the states into the pass.
static void open_operands(work *step) {
  update_step_args *args = &step->args;
  if (step->sum.total && !step->call->answer.skipped) {
    args->gradient = gradient_read(step->sum.total, &step->pass);
  } else {
    args->gradient.arrays = memory_new(const void *, step->definition->tensors.count);
  }
  args->stash = paging_read(&step->pass, step->gap_stash.content);
  args->stash_type = step->gap_stash.view.type;
  args->outputs = step->outputs;
  for (size_t i = step->new_stashes; i < step->next.stashes.count; i++) {
    add_output(step, step->next.stashes.items[i].view, step->next.stashes.items[i].content);
  }
  if (step->call->weights.content) add_output(step, step->reply, step->call->weights.content);
}

// Puts the new state on the GPU if there is room. Heavy optimizers run there in any case, so that
// their bits do not depend on the room.
static bool choose_processor(work *step, pager *room, bool may_overwrite, status *error) {
  const update_plan *plan = step->definition->plan;
  if (!room->gpu || !update_can_offload(plan)) return true;
  update_offload *offload = &step->args.offload;
  *offload = (update_offload){room->gpu, .has_from = state_is_on_gpu(step->from)};
  bool is_needed = offload->has_from || update_is_heavy(plan);
  if (!pager_check_gpu(room, update_reserve(plan, &step->args, error), error)) {
    offload->unit = NULL;
    return !update_is_heavy(plan);
  }
  step->in_place = offload->has_from && may_overwrite;
  step->next.state =
      step->in_place ? state_retain(step->from) : state_create_on_gpu(step->definition, room);
  offload->has_to = step->next.state != NULL;
  if (!is_needed && !offload->has_to) offload->unit = NULL;
  return true;
}

// A pass that needs the disk can fail part of the way through, so it leaves the old state alone.
static bool choose_next_state(work *step, pager *room, status *error) {
  bool may_overwrite = step->is_alone && !paging_feed(&step->pass);
  if (!choose_processor(step, room, may_overwrite, error)) return false;
  if (step->next.state) return true;
  // Fetching may stop between two arrays, and a state is on the GPU whole or not at all.
  if (may_overwrite && !state_is_on_gpu(step->from)) {
    if (!state_fetch(step->from, room, error)) return false;
    step->in_place = state_is_resident(step->from);
  }
  step->next.state =
      step->in_place ? state_retain(step->from) : state_create(step->definition, room, error);
  return step->next.state != NULL;
}

static bool compute(work *step, resources *shared, status *error) {
  const PbStepRequest *request = step->call->request;
  step_answer *answer = &step->call->answer;
  const update_plan *plan = step->definition->plan;
  update_state from = state_open(step->from, false, step->args.offload.unit, &step->pass);
  update_state to = state_open(step->next.state, true, step->args.offload.unit, &step->pass);
  update_step_args args = step->args;
  args.from = &from;
  args.to = &to;
  args.rates = request->n_rates ? request->rates : NULL;
  args.one_step_late = request->one_step_late;
  args.feed = paging_feed(&step->pass);
  answer->version = step->from->version + 1;
  answer->skipped_steps = step->from->skipped_steps + answer->skipped;
  answer->rate = args.rates ? args.rates[0] : update_rate(plan, 0, from.version);
  bool ok = update_step(shared->threads, plan, &args, &answer->gap, error);
  return paging_end(&step->pass, pager_check_gpu(&shared->room, ok, error), error);
}

// This needs the lock, since Describe reads these without a claim.
static void label(work *step) {
  state *next = step->next.state;
  next->version = step->call->answer.version;
  next->skipped_steps = step->call->answer.skipped_steps;
  definition *old = next->definition;
  next->definition = definition_retain(step->definition);
  definition_release(old);
}

static void publish(component *self, gather *pushes, work *step) {
  const PbStepRequest *request = step->call->request;
  label(step);
  state_release(self->state);
  self->state = step->next.state;
  step->next.state = NULL;
  self->changes++;
  self->has_stepped_on_host = !state_is_on_gpu(self->state);
  self->has_prepared |= !step->in_place;  // the old state leaves its memory behind
  stash_list_expire(&self->stashes, self->state->version, clock_seconds());
  for (size_t i = step->new_stashes; i < step->next.stashes.count; i++) {
    stash_list_add(&self->stashes, &step->next.stashes.items[i]);
  }
  gather_complete(pushes, &step->call->answer);
  if (request->weights)
    pull_complete(self, request->weights, &step->reply, false, &step->call->weights);
  if (request->commit || commit_is_log_full(self)) commit_in_background(self, request->commit);
}

// Steps go on while a commit empties the log, but only so far.
static bool must_await_commit(const component *self, const PbStepRequest *request) {
  return (self->claimed & CLAIM_STORE) &&
         (request->commit || (logbook_is_kept(self) && logbook_fullness(self) >= 2));
}

static bool write_log(component *self, const work *step, status *error) {
  logged_step logged = {.request = step->call->request,
                        .id = &step->call->from.id,
                        .round = step->round,
                        .sum = step->sum.total,
                        .gap_weights = step->gap_stash.content,
                        .gap_type = step->gap_stash.view.type};
  bool ok = !logbook_is_kept(self) || logbook_write_step(self, &logged, error);
  fault_point("step.logged");
  return ok;
}

// Of logging and computing, the one that cannot be taken back comes last.
static bool carry_out(component *self, work *step, status *error) {
  resources *shared = self->shared;
  if (!allocate(step, shared, error) || !measure(step, shared->threads, error)) return false;
  open_operands(step);
  if (!choose_next_state(step, &shared->room, error)) return false;
  return step->in_place ? write_log(self, step, error) && compute(step, shared, error)
                        : compute(step, shared, error) && write_log(self, step, error);
}

static void note_figures(component *self, const work *step, double began) {
  const step_answer *answer = &step->call->answer;
  step_figures *last = &self->last_step;
  bool has_stash = step->gap_stash.content != NULL;
  last->has_norm = true;
  last->grad_norm = answer->grad_norm;
  if (has_stash || step->definition->message->independent) {
    uint64_t basis = has_stash ? step->gap_stash.version : step->call->request->based_on;
    last->has_staleness = true;
    last->staleness = (double)(answer->version - 1 - basis);
  }
  last->has_gap |= has_stash;
  if (has_stash) last->gap = answer->gap;
  meter_add(&self->step_durations, clock_seconds() - began);
}

static bool apply(component *self, gather *pushes, step_call *call, status *error) {
  double began = clock_seconds();
  work step = {.call = call, .round = gather_find(pushes, call->from.id.step)};
  bool ok = collect(self, &step, error);
  claim claims = call->request->commit ? CLAIM_BOTH : CLAIM_STATE;
  component_begin(self, claims);
  ok = paging_end(&step.pass, ok && carry_out(self, &step, error), error);
  component_end(self, claims);
  if (ok && !self->is_replaying) note_figures(self, &step, began);
  if (ok) publish(self, pushes, &step);
  fault_point("step.published");
  clear_work(&step);
  return ok;
}

// Counts the carried gradient. A repeat takes the place of the call that it repeats, if that waits.
static bool enter(component *self, gather *pushes, step_call *call, status *error) {
  push_id *id = &call->from.id;
  if (!call->carried) {
    return gather_check_step(pushes, &id->step, error) && gather_check_earlier(pushes, id, error);
  }
  bool is_repeat;
  if (!gather_admit(pushes, id, &is_repeat, error)) return false;
  contribution *own = gather_contribution(pushes, id);
  if (!is_repeat) gather_count(pushes, id);
  if (!is_repeat || (own->carried && id->sequence == own->pushes)) own->carried = call->carried;
  pthread_cond_broadcast(&self->changed);
  return true;
}

// Sets *applied if this call, and no other, applied the step.
static bool run_locked(component *self, step_call *call, bool *applied, status *error) {
  const writer *from = &call->from;
  for (bool entered = false;; entered = true) {
    gather *pushes = push_await(self, from, error);
    if (!pushes) return false;
    bool is_open = entered ? gather_check_step(pushes, &call->from.id.step, error)
                           : enter(self, pushes, call, error);
    if (!is_open) return false;
    if (from->id.step <= pushes->applied) {
      call->answer = gather_find(pushes, from->id.step)->answer;
      return true;
    }
    bool is_ready;
    if (!push_check_count(pushes, from->id.step, call->request->expected_pushes, &is_ready,
                          error)) {
      return false;
    }
    *applied = is_ready && !must_await_commit(self, call->request);
    if (*applied) return apply(self, pushes, call, error);
    if (!waiter_wait(from->caller, &self->changed, &self->lock, error)) return false;
  }
}

static void take_back(component *self, const step_call *call) {
  status gone;
  if (component_await(self, CLAIM_STATE, call->from.generation, NULL, &gone)) {
    gather_retract(component_gather(self, &call->from.id), &call->from.id, call->carried);
  }
}

bool step_run(component *self, step_call *call, status *error) {
  const PbStepRequest *request = call->request;
  if (!check_request(request, error)) return false;
  bool applied = false;
  pthread_mutex_lock(&self->lock);
  bool ok = run_locked(self, call, &applied, error);
  if (!ok) take_back(self, call);
  if (ok && request->release_stash && request->gap_case == PB_STEP_REQUEST__GAP_STASH) {
    stash_list_remove(&self->stashes, request->stash);
  }
  pthread_mutex_unlock(&self->lock);
  if (!ok || applied || !request->weights) return ok;
  PbPullRequest pull = PB_PULL_REQUEST__INIT;
  pull.weights = request->weights;
  pull.ignore_pending = true;
  return pull_weights(self, &pull, call->from.generation, call->from.caller, &call->weights, error);
}
