#include "services/worker/stage/stage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/update/update.h"
#include "services/base/clock.h"
#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/worker/recovery/states.h"
#include "services/worker/stage/fetcher.h"
#include "services/worker/stage/passage.h"
#include "services/worker/stage/stepper.h"
#include "services/worker/stage/tally.h"

typedef struct stage {
  stage_options with;
  const team *team;
  const job *job;
  site site;
  passage way;
  schedule plan;
  schedule_position position;
  double committed_at;

  sampler draws;

  // For each component that the rank uses; the weights are those of the present action.
  fetcher *fetchers[PARTITION_MAX_USED];
  const void *weights[PARTITION_MAX_USED];
  weights_key keys[PARTITION_MAX_USED];

  stepper *stepper;
  step_gradients gradients;
  tally sums;  // the last stage's, over the step so far

  flight *flights;  // by slot
  json_t **states;  // by slot: the module's as it was after a forward that announced a commit
  int slots;
} stage;

static bool follow_plan(stage *self, status *error) {
  for (size_t i = 0; i < self->team->used_count; i++) {
    if (!fetcher_follow(self->fetchers[i], &self->plan, self->position, &self->draws, error))
      return false;
  }
  return true;
}

static bool fetch_weights(stage *self, schedule_action next, status *error) {
  double began = clock_seconds();
  weights_key newest = {DUTY_NO_VERSION};
  for (size_t i = 0; i < self->team->used_count; i++) {
    self->keys[i] = duty_weights(self->team, &self->draws, &self->plan, self->team->used[i], next);
    if (!fetcher_next(self->fetchers[i], self->keys[i], &self->weights[i], error)) return false;
    if (self->keys[i].version > newest.version) newest = self->keys[i];
  }
  self->way.weights =
      (trace_mark){TRACE_WAIT_WEIGHTS, .version = newest.version, .ahead = newest.ahead};
  passage_note_wait(&self->way, began, self->way.weights);
  return true;
}

static int64_t id_of(weights_key used) {
  return used.version * (UPDATE_MAX_AHEAD + 1) + used.ahead;
}

// Gives a pass the components of its task.
static void equip(const stage *self, module_pass *pass) {
  pass->weight_sets = schedule_weight_sets(&self->plan, self->team->stage);
  size_t uses[MODULE_MAX_COMPONENTS];
  for (size_t i = 0, count = duty_uses(self->team, pass->batch.task, uses); i < count; i++) {
    weights_key used = self->keys[uses[i]];
    pass->weights[i] = self->weights[uses[i]];
    pass->weights_id[i] = id_of(used);
    weights_key coming = {0};
    pass->next_weights[i] = fetcher_peek(self->fetchers[uses[i]], used, &coming);
    pass->next_weights_id[i] = id_of(coming);
    pass->gradients[i] = self->gradients.arrays[uses[i]];
    pass->has_gradient[i] = self->gradients.flags[uses[i]];
  }
}

static int64_t step_of(const stage *self, int64_t number) {
  return number / self->plan.step_every + 1;
}

static bool ends_step(const stage *self, int64_t number) {
  return (number + 1) % self->plan.step_every == 0;
}

// The first stages' decision, announced with a step's last micro-batch, which no stage has seen.
static bool choose_label(stage *self, int64_t number, parcel_label *label, status *error) {
  *label = (parcel_label){.number = number};
  int64_t step = step_of(self, number);
  if (number < 0 || !ends_step(self, number) || step == self->plan.steps) return true;
  bool is_due = self->job->commit_every
                    ? step % self->job->commit_every == 0
                    : clock_seconds() - self->committed_at >= self->job->commit_seconds;
  is_due |= self->job->keep_best && schedule_evaluates(&self->plan, step);
  // One replica's wish is enough, and a wish to stop outweighs all those for a commit.
  double wishes = self->team->is_pausing ? JOB_MAX_RANKS + 1 : is_due;
  if (!team_sum_replicas(self->team, "wishes", step, &wishes, error)) return false;
  label->stop = wishes > JOB_MAX_RANKS;
  if (wishes == 0) return true;
  label->commit_step = step;
  self->committed_at = clock_seconds();
  return true;
}

// Training micro-batches are numbered from 0 up, and those of an evaluation from -1 down.
static bool take_and_forward(stage *self, flight *current, int64_t number, status *error) {
  return (self->way.is_first ? choose_label(self, number, &current->label, error)
                             : passage_receive(&self->way, current, number, error)) &&
         passage_forward(&self->way, current, error);
}

static void note_work(void *context, bool is_working) {
  trail_mark(((stage *)context)->site.trail, is_working);
}

static void note_gradients(void *context, const float *gradients, int64_t count) {
  stepper_release(((stage *)context)->stepper, gradients, count);
}

static flight *begin_flight(stage *self, int64_t number, module_mode mode) {
  flight *current = &self->flights[number % self->slots];
  *current = (flight){
      .pass = {.mode = mode,
               .slot = (int)(number % job_module_slots(self->job, self->team->stage)),
               .will_repeat = mode == MODULE_TRAIN && job_recomputes(self->job, self->team->stage),
               .loss_scale = (float)self->job->loss_multiplier}};
  if (mode != MODULE_TRAIN) return current;
  current->pass.defers_loss = self->with.module->table->collect_loss != NULL;
  if (self->site.overlaps) current->pass.watcher = (module_watcher){note_work, .context = self};
  return current;
}

static bool forward(stage *self, schedule_action next, status *error) {
  flight *current = begin_flight(self, next.number, MODULE_TRAIN);
  current->is_empty = !duty_batch(self->team, &self->draws, next.number, &current->pass.batch);
  if (!fetch_weights(self, next, error)) return false;
  equip(self, &current->pass);
  if (!take_and_forward(self, current, next.number, error)) return false;
  const parcel_label *label = &current->label;
  if (label->stop) {
    self->plan.end_step = label->commit_step;
    return follow_plan(self, error);
  }
  return !label->commit_step || states_collect(self->team, self->with.module, label->commit_step,
                                               &self->states[next.number % self->slots], error);
}

static bool score_held_out(stage *self, flight *current, int64_t held_out, json_t *figures,
                           status *error) {
  int64_t batches = MINIMUM(held_out, self->job->eval_batches);
  equip(self, &current->pass);
  double loss = 0;
  double count = 0;
  for (int64_t i = 0; i < batches; i++) {
    current->pass.batch.index = i;
    if (!take_and_forward(self, current, -1 - i, error)) return false;
    loss += current->pass.loss;
    count += current->pass.count;
    passage_end(&self->way, current);
  }
  if (!batches || !self->way.is_last) return true;
  if (!isfinite(loss) && self->position.evaluated == self->plan.steps) {
    return status_fail(error, STATUS_CONFLICT,
                       "the last held-out loss is not finite: the model has diverged; try a lower "
                       "optimizer.lr");
  }
  json_object_set_new(figures, "loss", metrics_number(loss / count));
  module *computer = self->with.module;
  return !computer->table->end_evaluation ||
         computer->table->end_evaluation(computer, figures, error);
}

// The first replica evaluates for all, but each task is evaluated on its rank.
static bool score(stage *self, flight *current, int64_t step, json_t *figures, status *error) {
  const workload *work = self->team->work;
  const task_table *tasks = &self->job->tasks;
  if (!tasks->count) {
    return self->team->replica > 0 ||
           score_held_out(self, current, work->held_out_batches, figures, error);
  }
  bool ok = true;
  for (size_t task = 0; ok && task < tasks->count; task++) {
    if (tasks->tasks[task].rank != self->team->rank) continue;
    json_t *own = json_object();
    current->pass.batch.task = task;
    ok = score_held_out(self, current, work->tasks[task].held_out_batches, own, error);
    tally_add_task(figures, tasks->tasks[task].name, own);
    json_decref(own);
  }
  return ok && tally_tasks(self->team, step, figures, error);
}

static bool end_early(stage *self, int64_t steps, status *error) {
  if (!steps || steps >= self->plan.steps) return true;
  schedule_shorten(&self->plan, steps);
  return follow_plan(self, error);
}

// The last stages decide, and their replies tell the others.
static bool judge(stage *self, int64_t step, const json_t *figures, status *error) {
  if (!self->way.is_last || !self->job->early_stopping.evaluations) return true;
  if (!journal_judge(self->with.journal, self->job, &self->plan, step, figures, error))
    return false;
  double early_end = (double)self->with.journal->early_end;
  return team_sum_replicas(self->team, "early end", step, &early_end, error) &&
         end_early(self, (int64_t)early_end, error);
}

static bool evaluate(stage *self, schedule_action next, status *error) {
  double began = clock_seconds();
  // The slot of the forward that comes next is free.
  flight *current = begin_flight(self, self->position.forwards, MODULE_EVALUATE);
  json_t *figures = json_object();
  bool ok = fetch_weights(self, next, error) &&
            states_average(self->team, self->with.module, next.number, error) &&
            score(self, current, next.number, figures, error) &&
            journal_end_evaluation(self->with.journal, next.number, figures, began, error) &&
            judge(self, next.number, figures, error);
  json_decref(figures);
  return ok;
}

// On the last stages: the label for a backward, which with a step's last one has the step's count.
// A GPU has that backward to work on while this waits for the loss.
static bool make_reply(stage *self, flight *current, parcel_label *reply, status *error) {
  module *computer = self->with.module;
  if (current->pass.defers_loss && !current->is_empty &&
      !computer->table->collect_loss(computer, &current->pass, error)) {
    return false;
  }
  int64_t number = current->label.number;
  *reply = (parcel_label){.number = number};
  if (self->plan.steps < self->job->steps) reply->early_end = self->plan.steps;
  self->sums.loss += current->pass.loss;
  self->sums.count += current->pass.count;
  self->sums.processed += current->pass.processed;
  if (!ends_step(self, number)) return true;
  tally own = self->sums;
  self->sums = (tally){0};
  return tally_step(self->team, &self->draws, step_of(self, number), own, self->with.journal,
                    &reply->count, error);
}

static bool end_step(stage *self, const parcel_label *label, double count, status *error) {
  // The commit at a stop is made once everything is at rest.
  step_order order = {.step = step_of(self, label->number),
                      .count = count,
                      .loss = self->with.journal->loss,
                      .gpu_bytes = self->site.gpu ? self->site.gpu->peak_bytes : 0,
                      .commits = label->commit_step && !label->stop};
  json_t **states = &self->states[label->number % self->slots];
  bool ok =
      journal_end_step(self->with.journal, &self->plan, order.step, error) &&
      (!order.commits || journal_checkpoint(self->with.journal, *states, &order.metadata, error));
  json_decref(*states);
  *states = NULL;
  fault_point("worker.recorded");
  if (ok) stepper_submit(self->stepper, order);
  return ok;
}

static bool is_last_with_data(stage *self, int64_t number) {
  return ends_step(self, number) ||
         !duty_batch(self->team, &self->draws, number + 1, &(module_batch){0});
}

static bool backward(stage *self, schedule_action next, status *error) {
  flight *current = &self->flights[next.number % self->slots];
  module_pass *pass = &current->pass;
  if (next.number % self->plan.step_every == 0) {
    duty *duties = duty_list(self->team, &self->draws, step_of(self, next.number));
    double began = clock_seconds();
    if (!stepper_begin(self->stepper, duties, &self->gradients, error)) return false;
    passage_note_wait(&self->way, began, (trace_mark){TRACE_WAIT_STEPPER, .number = next.number});
  }
  if (!fetch_weights(self, next, error)) return false;
  equip(self, pass);
  pass->is_repeat = pass->will_repeat;
  pass->will_repeat = false;
  pass->summing = is_last_with_data(self, next.number) ? MODULE_SUM_ENDS : MODULE_SUM_GOES_ON;
  if (self->site.overlaps && ends_step(self, next.number))
    pass->watcher.note_gradients = note_gradients;
  parcel_label reply;
  if ((pass->is_repeat && !passage_forward(&self->way, current, error)) ||
      !passage_backward(&self->way, current, &reply, error) ||
      (self->way.is_last && !make_reply(self, current, &reply, error))) {
    return false;
  }
  passage_reply(&self->way, current, reply);
  return end_early(self, reply.early_end, error) &&
         (!ends_step(self, next.number) || end_step(self, &current->label, reply.count, error));
}

static bool open_site(stage *self, status *error) {
  const char *wish = getenv("WEIGHPOINT_OVERLAP");
  device *gpu = self->with.module->gpu;
  self->site = (site){.memory = self->with.device,
                      .gpu = gpu,
                      .overlaps = gpu && gpu->table->streams && (!wish || strcmp(wish, "0") != 0)};
  self->way.trail = self->site.trail =
      trail_create(self->team->crew, self->site.overlaps ? gpu : NULL, error);
  return self->site.trail != NULL;
}

static bool open_stage(stage *self, status *error) {
  const stage_options *with = &self->with;
  self->draws = sampler_start(&self->job->tasks);
  sampler_seek(&self->draws, with->start.forwards / self->plan.step_every);
  self->flights = memory_new(flight, (size_t)self->slots);
  self->states = memory_new(json_t *, (size_t)self->slots);
  self->way.watchdog = watchdog_start(self->job->hang_seconds, error);
  if (!self->way.watchdog || !open_site(self, error)) return false;
  size_t sizes[LINK_SIDES] = {with->module->input_bytes, with->module->output_bytes};
  device *ends = with->module->ends_gpu ? with->module->ends_gpu : with->device;
  for (link_side side = 0; side < LINK_SIDES; side++) {
    if (!links_provide(with->links, side, ends, sizes[side], self->slots, error)) return false;
  }
  for (size_t i = 0; i < self->team->used_count; i++) {
    self->fetchers[i] = fetcher_create(self->team, self->team->used[i], &self->site);
  }
  self->stepper = stepper_create(self->team, with->reports, with->routes, &self->site,
                                 with->module->reports_gradients, error);
  return self->stepper && follow_plan(self, error);
}

static void close_stage(stage *self) {
  trail_destroy(self->site.trail);
  watchdog_stop(self->way.watchdog);
  for (size_t i = 0; i < self->team->used_count; i++) fetcher_destroy(self->fetchers[i]);
  stepper_destroy(self->stepper);
  for (int i = 0; i < self->slots; i++) json_decref(self->states[i]);
  free((void *)self->states);
  free(self->flights);
  sampler_clear(&self->draws);
}

static bool run_actions(stage *self, status *error) {
  static bool (*const handlers[])(stage *, schedule_action, status *) = {
      [ACTION_FORWARD] = forward, [ACTION_BACKWARD] = backward, [ACTION_EVALUATE] = evaluate};
  for (;;) {
    schedule_action next = schedule_advance(&self->plan, self->team->stage, &self->position);
    if (next.kind == ACTION_END) {
      return trail_settle(self->site.trail, error) && stepper_finish(self->stepper, error) &&
             reporter_finish(self->with.reports, error);
    }
    if (!handlers[next.kind](self, next, error)) return false;
  }
}

bool stage_run(const stage_options *options, stage_reach *reach, status *error) {
  const team *owner = options->team;
  stage self = {.with = *options,
                .team = owner,
                .job = owner->job,
                .way = {.module = options->module,
                        .links = options->links,
                        .trace = owner->trace,
                        .is_first = owner->stage == 0,
                        .is_last = owner->stage == owner->schedule.stages - 1},
                .plan = owner->schedule,
                .position = options->start,
                .committed_at = clock_seconds(),
                .slots = schedule_slots(&owner->schedule, owner->stage)};
  bool ok =
      (open_stage(&self, error) && run_actions(&self, error)) || crew_fail(owner->crew, error);
  *reach = (stage_reach){self.position.backwards / self.plan.step_every, self.plan.steps};
  close_stage(&self);
  return ok;
}
