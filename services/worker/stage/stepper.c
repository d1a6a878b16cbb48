#include "services/worker/stage/stepper.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/worker/links/chain.h"
#include "services/worker/stage/drain.h"

enum { SETS = 2 };

typedef struct gradient_set {
  step_order order;
  mirror arrays[PARTITION_MAX_USED];
  bool *flags[PARTITION_MAX_USED];
  device_event *arrived;  // with a drain
} gradient_set;

struct stepper {
  const team *team;
  const site *site;
  drain *drain;  // NULL where a thread downloads the gradients whole
  chain *chain;  // takes the summed part's gradient from the GPU; NULL without one
  step_caller caller;
  bool flags_count;
  gradient_set sets[SETS];
  gradient_set *open;  // the one that the stage is adding to
  queue empty, full;
  // The sets share one array on a GPU. Without a drain, that is free while this has an item.
  queue downloaded;
  // Under global clipping a step waits for every stage. If its gradients waited with it, a late
  // stage could run no further ahead than it has sets. So they are pushed, and a second thread
  // takes the steps from this queue of orders.
  queue pushed;
  pthread_t threads[2];
  size_t thread_count;
};

static void clear_order(step_order *self) {
  free(self->metadata);
  free(self->duties);
  *self = (step_order){0};
}

static bool is_trained(const stepper *self, const gradient_set *set, size_t index) {
  return set->order.duties[self->team->used[index]->index].is_own;
}

// Whether it leaves the device as this rank has computed it.
static bool is_unsummed(const stepper *self, const gradient_set *set, size_t index) {
  return is_trained(self, set, index) && !self->team->used[index]->is_summed;
}

static void list_unsummed(const stepper *self, const gradient_set *set, bool *list) {
  for (size_t i = 0; i < self->team->used_count; i++) list[i] = is_unsummed(self, set, i);
}

// Moves the flagged tensors together, so that they still travel as one run of shared memory. The
// caller frees the list of names.
static payload pack(const stepper *self, const gradient_set *set, size_t index) {
  const layout *tensors = &self->team->used[index]->model->tensors;
  const mirror *array = &set->arrays[index];
  payload made = {PB_GRADIENT__INIT, {array->host, array->size}};
  if (!self->flags_count || !memchr(set->flags[index], false, tensors->count)) return made;
  float *values = array->host;
  int64_t filled = 0;
  for (size_t i = 0; i < tensors->count; i++) {
    const layout_tensor *tensor = &tensors->tensors[i];
    if (!set->flags[index][i]) continue;
    memmove(values + filled, values + tensor->offset, (size_t)tensor->elements * sizeof *values);
    filled += tensor->elements;
    memory_append(made.description.tensors, made.description.n_tensors) = tensor->name;
  }
  made.description.empty = made.description.n_tensors == 0;
  made.data.iov_len = (size_t)filled * sizeof *values;
  return made;
}

// With tasks, the service takes the mean of the ranks' own means.
static void take_mean(const mirror *gradient, double count) {
  float scale = count > 0 ? (float)(1 / count) : 0;
  float *values = gradient->host;
  for (size_t i = 0; i < gradient->size / sizeof *values; i++) values[i] *= scale;
}

static bool send_gradients(stepper *self, gradient_set *set, payload *gradients, status *error) {
  const team *owner = self->team;
  bool is_global = job_clips_globally(owner->job);
  for (size_t i = 0; i < owner->used_count; i++) {
    if (!is_trained(self, set, i)) continue;
    if (owner->used[i]->is_summed && !chain_ends_here(self->chain)) continue;
    if (owner->job->tasks.count) take_mean(&set->arrays[i], set->order.count);
    gradients[i] = pack(self, set, i);
    if (!is_global && owner->used[i]->is_owned) continue;
    if (!step_calls_push(owner, &set->order, owner->used[i], &gradients[i], error)) return false;
  }
  if (is_global) {
    queue_put(&self->pushed, memory_copy(&set->order, sizeof set->order));
    set->order = (step_order){0};
    return true;
  }
  bool ok = step_calls_take(&self->caller, &set->order, gradients, error);
  clear_order(&set->order);
  return ok;
}

static bool download(stepper *self, gradient_set *set, status *error) {
  device *gpu = self->site->gpu;
  if (self->chain && !chain_finish(self->chain, error)) return false;
  if (self->drain) return gpu->table->streams->wait(gpu, set->arrived, error);
  for (size_t i = 0; i < self->team->used_count; i++) {
    if (is_unsummed(self, set, i) && !mirror_download(&set->arrays[i], error)) return false;
  }
  queue_put(&self->downloaded, set);
  return true;
}

// A GPU that adds to gradients in the host's memory would wait while the stage cleared them.
static bool clears_behind(const stepper *self) { return self->site->gpu && !self->site->memory; }

static bool deliver(stepper *self, gradient_set *set, status *error) {
  const team *owner = self->team;
  if (!download(self, set, error)) return false;
  bool was_used[PARTITION_MAX_USED];
  list_unsummed(self, set, was_used);
  payload *gradients = memory_new(payload, owner->used_count);
  bool ok = send_gradients(self, set, gradients, error);
  for (size_t i = 0; i < owner->used_count; i++) free((void *)gradients[i].description.tensors);
  free(gradients);
  for (size_t i = 0; ok && clears_behind(self) && i < owner->used_count; i++) {
    if (was_used[i]) mirror_zero(&set->arrays[i]);
  }
  if (ok) queue_put(&self->empty, set);
  return ok;
}

static void *deliver_sets(void *context) {
  stepper *self = context;
  status error;
  for (gradient_set *set; queue_take(&self->full, (void *)&set, &error) && set;) {
    if (!deliver(self, set, &error)) crew_fail(self->team->crew, &error);
  }
  queue_close(&self->pushed);
  return NULL;
}

static void *step_pushed(void *context) {
  stepper *self = context;
  status error;
  for (step_order *order; queue_take(&self->pushed, (void *)&order, &error) && order;) {
    if (!step_calls_take(&self->caller, order, NULL, &error)) crew_fail(self->team->crew, &error);
    clear_order(order);
    free(order);
  }
  return NULL;
}

static bool start_thread(stepper *self, void *(*run)(void *), status *error) {
  bool started = thread_start(&self->threads[self->thread_count], run, self, error);
  self->thread_count += started;
  return started;
}

static bool allocate(stepper *self, status *error) {
  const team *owner = self->team;
  device *source = self->site->memory;
  for (size_t i = 0; i < owner->used_count; i++) {
    const part *each = owner->used[i];
    size_t size = (size_t)each->model->tensors.elements * sizeof(float);
    for (gradient_set *set = self->sets; set < self->sets + SETS; set++) {
      set->flags[i] = memory_new(bool, each->model->tensors.count);
      void *host = client_allocate(each->service, size, error);
      const mirror *twin = set > self->sets ? &self->sets[0].arrays[i] : NULL;
      if (!host || !mirror_create(&set->arrays[i], source, host, size, twin, error)) return false;
      mirror_pin(&set->arrays[i], self->site->gpu);
      if (self->drain || clears_behind(self)) mirror_zero(&set->arrays[i]);
    }
  }
  return true;
}

static bool open_chain(stepper *self, routes *ways, status *error) {
  const team *owner = self->team;
  if (!owner->parts[owner->stage].is_summed) return true;
  self->chain = chain_create(owner, ways, self->site->memory, error);
  return self->chain != NULL;
}

static void open_drain(stepper *self) {
  device *gpu = self->site->gpu;
  self->drain = drain_create(gpu);
  for (size_t i = 0; i < SETS; i++) self->sets[i].arrived = gpu->table->streams->create_event(gpu);
}

stepper *stepper_create(const team *owner, reporter *reports, routes *ways, const site *where,
                        bool flags_count, status *error) {
  stepper *self = memory_new(stepper, 1);
  self->team = owner;
  self->site = where;
  self->flags_count = flags_count;
  if (where->overlaps) open_drain(self);
  self->caller = (step_caller){owner, reports, memory_new(int, owner->partition.count)};
  self->empty.crew = self->full.crew = self->downloaded.crew = self->pushed.crew = owner->crew;
  queue_put(&self->downloaded, self->sets);
  for (size_t i = 0; i < SETS; i++) queue_put(&self->empty, &self->sets[i]);
  if (allocate(self, error) && open_chain(self, ways, error) &&
      start_thread(self, deliver_sets, error) &&
      (!job_clips_globally(owner->job) || start_thread(self, step_pushed, error))) {
    return self;
  }
  stepper_destroy(self);
  return NULL;
}

bool stepper_finish(stepper *self, status *error) {
  queue_close(&self->full);
  while (self->thread_count) pthread_join(self->threads[--self->thread_count], NULL);
  return !self->team->crew->has_failed || crew_fail(self->team->crew, error);
}

void stepper_destroy(stepper *self) {
  if (!self) return;
  status ignored = {0};
  stepper_finish(self, &ignored);
  chain_destroy(self->chain);
  for (gradient_set *set = self->sets; set < self->sets + SETS; set++) {
    for (size_t i = 0; i < self->team->used_count; i++) {
      void *host = set->arrays[i].host;
      mirror_destroy(&set->arrays[i]);
      free(set->flags[i]);
      client_free(self->team->used[i]->service, host);
    }
    clear_order(&set->order);
    if (set->arrived) self->site->gpu->table->streams->destroy_event(self->site->gpu, set->arrived);
  }
  drain_destroy(self->drain);
  for (size_t i = 0; i < self->pushed.count; i++) {
    clear_order(self->pushed.items[i]);
    free(self->pushed.items[i]);
  }
  queue_clear(&self->pushed);
  queue_clear(&self->downloaded);
  queue_clear(&self->empty);
  queue_clear(&self->full);
  free(self->caller.skips_in_a_row);
  free(self);
}

bool stepper_begin(stepper *self, duty *duties, step_gradients *gradients, status *error) {
  gradient_set *previous;
  if (!queue_take(&self->empty, (void *)&self->open, error) ||
      (!self->drain && !queue_take(&self->downloaded, (void *)&previous, error))) {
    free(duties);
    return false;
  }
  self->open->order.duties = duties;
  if (self->drain) drain_begin(self->drain);
  for (size_t i = 0; i < self->team->used_count; i++) {
    if (!is_trained(self, self->open, i)) continue;
    const mirror *each = &self->open->arrays[i];
    gradients->arrays[i] = each->array;
    gradients->flags[i] = self->open->flags[i];
    if (self->team->used[i]->is_summed) {
      if (!chain_begin(self->chain, each, error)) return false;
    } else if (!self->drain && !clears_behind(self)) {
      mirror_zero(each);
    }
    memset(gradients->flags[i], false, self->team->used[i]->model->tensors.count);
  }
  // A replica may have no pass in the step, and then nothing else waits for the zeros.
  device *memory = self->site->memory;
  return self->drain || !memory || memory->table->finish(memory, error);
}

void stepper_release(stepper *self, const float *gradients, int64_t count) {
  if (!self->drain || (self->chain && chain_release(self->chain, gradients, count))) return;
  drain_piece(self->drain, self->open->arrays, self->team->used_count, gradients,
              (size_t)count * sizeof *gradients);
}

static void hand_over(const trail_task *task) {
  stepper *self = task->context;
  gradient_set *set = task->item;
  trail_times times = trail_take_times(self->site->trail);
  set->order.busy_seconds = times.busy_seconds;
  set->order.idle_seconds = times.idle_seconds;
  queue_put(&self->full, set);
}

void stepper_submit(stepper *self, step_order order) {
  gradient_set *set = self->open;
  order.duties = set->order.duties;
  set->order = order;
  if (self->drain) {
    bool used[PARTITION_MAX_USED];
    list_unsummed(self, set, used);
    drain_end(self->drain, set->arrays, used, self->team->used_count, set->arrived);
  }
  trail_mark(self->site->trail, false);
  trail_then(self->site->trail, (trail_task){hand_over, self, set});
}
