#include "services/worker/stage/duty.h"

#include "services/base/memory.h"

static duty duty_of(const team *owner, sampler *place, const part *target, int64_t step) {
  const task_table *tasks = &owner->job->tasks;
  if (!tasks->count) {
    int64_t pushes = target->is_summed ? 1 : target->model->user_count * owner->job->replicas;
    return (duty){step, pushes, model_component_is_used_by(target->model, owner->stage)};
  }
  sampler_seek(place, step);
  const task_entry *own = &tasks->tasks[place->drawn[owner->rank]];
  return (duty){place->versions[target->index], place->trainers[target->index],
                task_position_of(own, target->index) < own->component_count};
}

duty *duty_list(const team *owner, sampler *place, int64_t step) {
  duty *all = memory_new(duty, owner->partition.count);
  for (size_t i = 0; i < owner->partition.count; i++)
    all[i] = duty_of(owner, place, &owner->parts[i], step);
  return all;
}

// Ranks with tasks exchange their losses before each step, so none steps a component past the
// version that another has yet to fetch.
weights_key duty_weights(const team *owner, sampler *place, const schedule *plan,
                         const part *source, schedule_action next) {
  if (!owner->job->tasks.count) return schedule_weights(plan, owner->stage, source->delay, next);
  if (next.kind == ACTION_EVALUATE)
    return (weights_key){duty_of(owner, place, source, next.number).version};
  duty due = duty_of(owner, place, source, next.number / plan->step_every + 1);
  return (weights_key){due.is_own ? due.version - 1 : DUTY_NO_VERSION};
}

static module_batch wrap(int64_t number, int64_t period, size_t task) {
  return period ? (module_batch){number / period, number % period, task}
                : (module_batch){0, number, task};
}

// Replicas take the data's micro-batches in turn, and each epoch begins a step. A task has its data
// to itself, and goes on from one epoch into the next.
bool duty_batch(const team *owner, sampler *place, int64_t number, module_batch *batch) {
  const job *settings = owner->job;
  int64_t every = settings->step_every;
  if (!settings->tasks.count) {
    int64_t period = settings->steps_per_epoch * every * settings->replicas;
    *batch = wrap(number * settings->replicas + owner->replica, period, 0);
    return !period || batch->index < owner->work->epoch_batches;
  }
  sampler_seek(place, number / every + 1);
  size_t task = (size_t)place->drawn[owner->rank];
  *batch = wrap((place->turns[task] - 1) * every + number % every,
                owner->work->tasks[task].epoch_batches, task);
  return true;
}

size_t duty_uses(const team *owner, size_t task, size_t uses[MODULE_MAX_COMPONENTS]) {
  const task_table *tasks = &owner->job->tasks;
  size_t count = tasks->count ? tasks->tasks[task].component_count : owner->used_count;
  for (size_t i = 0; i < count; i++)
    uses[i] = tasks->count ? owner->parts[tasks->tasks[task].components[i]].use : i;
  return count;
}
