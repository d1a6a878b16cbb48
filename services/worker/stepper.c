#include "services/worker/stepper.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/fault.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/worker/commits.h"
#include "services/worker/gap.h"
#include "services/worker/mirror.h"

enum { SETS = 2, MOST_SKIPS_IN_A_ROW = 10 };

typedef struct gradient_set {
  step_order order;
  mirror arrays[PARTITION_MAX_USED];
  bool *flags[PARTITION_MAX_USED];
} gradient_set;

struct stepper {
  const team *team;
  reporter *reports;
  bool flags_count;
  gradient_set sets[SETS];
  gradient_set *open;  // the one that the stage is adding to
  queue empty, full;
  queue downloaded;     // the sets share one array on a GPU, which is free while this has an item
  int *skips_in_a_row;  // by component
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

static PbWriter writer_of(const team *owner, const part *target, const step_order *order) {
  PbWriter writer = PB_WRITER__INIT;
  writer.generation = target->generation;
  writer.step = (uint64_t)order->duties[target->index].version;
  writer.contributor = (uint64_t)owner->rank;
  writer.sequence = 1;
  return writer;
}

static bool is_trained(const stepper *self, const gradient_set *set, size_t index) {
  return set->order.duties[self->team->used[index]->index].is_own;
}

static bool is_to_step(const step_order *order, const part *target) {
  return target->is_owned && order->duties[target->index].pushes > 0;
}

// One component's gradient as a call takes it. The caller frees its list of names.
typedef struct payload {
  PbGradient description;
  struct iovec data;
} payload;

// Moves the flagged tensors together, so that they still travel as one run of shared memory.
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

static bool push(const stepper *self, const gradient_set *set, size_t index, status *error) {
  const team *owner = self->team;
  const part *target = owner->used[index];
  PbWriter writer = writer_of(owner, target, &set->order);
  payload gradient = pack(self, set, index);
  PbPushRequest message = PB_PUSH_REQUEST__INIT;
  message.component = target->name;
  message.writer = &writer;
  message.gradient = &gradient.description;
  client_request request = {&message, .send = {&gradient.data, 1}};
  bool ok = team_call(owner, target->service, request, NULL, error);
  free((void *)gradient.description.tensors);
  return ok;
}

// The service takes a squared norm for that of a sum, which it is yet to divide. With tasks each
// component has a divisor of its own, so the total is one of means, and this converts.
static double squared_divisor(const team *owner, const duty *due) {
  return owner->job->tasks.count ? (double)(due->pushes * due->pushes) : 1;
}

static bool measure(const team *owner, const part *target, const step_order *order,
                    team_share *share, status *error) {
  PbWriter writer = writer_of(owner, target, order);
  PbMeasureRequest message = PB_MEASURE_REQUEST__INIT;
  message.component = target->name;
  message.writer = &writer;
  message.expected_pushes = (uint64_t)order->duties[target->index].pushes;
  PbMeasureResponse *response;
  if (!team_call(owner, target->service, (client_request){&message}, (void *)&response, error))
    return false;
  share->value = response->squared_norm / squared_divisor(owner, &order->duties[target->index]);
  rpc_free(response);
  return true;
}

static bool sum_squared_norms(const team *owner, const step_order *order, double *total,
                              status *error) {
  team_share *shares = NULL;
  size_t count = 0;
  bool ok = true;
  for (const part *each = owner->parts; ok && each < owner->parts + owner->partition.count;
       each++) {
    if (!each->is_owned) continue;
    memory_append(shares, count) = (team_share){each->index, 0};
    ok = !is_to_step(order, each) || measure(owner, each, order, &shares[count - 1], error);
  }
  char round[32];
  snprintf(round, sizeof round, "norm %" PRId64, order->step);
  ok = ok && team_sum(owner, round, (uint32_t)owner->partition.count, shares, count, total, error);
  free(shares);
  return ok;
}

static bool check_skip(stepper *self, const part *target, const PbStepResponse *response,
                       status *error) {
  int *in_a_row = &self->skips_in_a_row[target->index];
  *in_a_row = response->skipped ? *in_a_row + 1 : 0;
  if (!response->skipped) return true;
  const char *name = target->name;
  log_line("'%s' skipped step %" PRIu64 ", whose gradient is not finite (%" PRIu64 " so far)", name,
           response->version, response->skipped_steps);
  if (*in_a_row < MINIMUM(MOST_SKIPS_IN_A_ROW, self->team->job->steps)) return true;
  return status_fail(
      error, STATUS_CONFLICT,
      "'%s' skipped %d steps in a row: the model has diverged; try a lower optimizer.lr", name,
      *in_a_row);
}

static void add_to_report(PbStageReport *report, const PbStepResponse *response, double gap,
                          double staleness) {
  report->rate = MAXIMUM(report->rate, response->rate);
  report->squared_norm += response->grad_norm * response->grad_norm;
  report->gap += gap;
  report->staleness = MAXIMUM(report->staleness, staleness);
  report->skipped |= response->skipped;
}

static PbStageReport begin_report(const team *owner, const step_order *order) {
  PbStageReport report = PB_STAGE_REPORT__INIT;
  report.stage = (uint32_t)owner->stage;
  report.step = order->step;
  report.loss = order->loss;
  report.count = order->count;
  report.busy_seconds = order->busy_seconds;
  report.idle_seconds = order->idle_seconds;
  return report;
}

// The call carries this rank's gradient, or else that has been pushed and is clipped by the total.
static bool step(stepper *self, const step_order *order, const part *target,
                 const gradient_set *carried, double total_squared_norm, PbStageReport *report,
                 status *error) {
  const team *owner = self->team;
  const duty *due = &order->duties[target->index];
  PbWriter writer = writer_of(owner, target, order);
  team_stashes stashes;
  team_declare(owner, target, due->version, &stashes);
  PbCommitOptions commit = commits_options(order->step, order->metadata);
  PbStepRequest message = PB_STEP_REQUEST__INIT;
  message.component = target->name;
  message.writer = &writer;
  message.expected_pushes = (uint64_t)due->pushes;
  message.divisor = owner->job->tasks.count ? (double)due->pushes : order->count;
  message.stashes = stashes.list;
  message.n_stashes = stashes.count;
  if (order->commits) message.commit = &commit;

  client_request request = {&message};
  payload gradient = {0};
  if (carried && due->is_own) {
    gradient = pack(self, carried, target->use);
    message.gradient = &gradient.description;
    request.send = (rpc_data){&gradient.data, 1};
  } else if (!carried) {
    message.clipping_case = PB_STEP_REQUEST__CLIPPING_TOTAL_SQUARED_NORM;
    message.total_squared_norm = total_squared_norm * squared_divisor(owner, due);
  }

  gap_choice gap;
  gap_choose(&gap, owner, target, &message);

  PbStepResponse *response;
  bool ok = team_call(owner, target->service, request, (void *)&response, error) &&
            check_skip(self, target, response, error);
  if (ok)
    add_to_report(report, response, gap_found(&gap, response),
                  schedule_staleness(&owner->schedule, target->delay, order->step));
  free((void *)gradient.description.tensors);
  rpc_free(response);
  return ok;
}

static bool commit_resting(const team *owner, const step_order *order, status *error) {
  PbCommitOptions options = commits_options(order->step, order->metadata);
  for (part *each = owner->parts; each < owner->parts + owner->partition.count; each++) {
    if (each->is_owned && !is_to_step(order, each) && !commits_make(owner, each, &options, error))
      return false;
  }
  return true;
}

static bool take_steps(stepper *self, const step_order *order, const gradient_set *carried,
                       status *error) {
  const team *owner = self->team;
  if (owner->replica > 0) return true;  // the first one owns the components
  double total = 0;
  if (!carried && !sum_squared_norms(owner, order, &total, error)) return false;
  if (order->commits && !commits_prune(owner, false, error)) return false;
  PbStageReport report = begin_report(owner, order);
  for (const part *each = owner->parts; each < owner->parts + owner->partition.count; each++) {
    if (!is_to_step(order, each)) continue;
    if (!step(self, order, each, carried, total, &report, error)) return false;
    if (order->commits) fault_point("worker.committing");
  }
  return (!order->commits || commit_resting(owner, order, error)) &&
         reporter_send(self->reports, &report, error);
}

// With tasks, the service takes the mean of the ranks' own means.
static void take_mean(const mirror *gradient, double count) {
  float scale = count > 0 ? (float)(1 / count) : 0;
  float *values = gradient->host;
  for (size_t i = 0; i < gradient->size / sizeof *values; i++) values[i] *= scale;
}

static bool deliver(stepper *self, gradient_set *set, status *error) {
  const team *owner = self->team;
  for (size_t i = 0; i < owner->used_count; i++) {
    if (is_trained(self, set, i) && !mirror_download(&set->arrays[i], error)) return false;
  }
  queue_put(&self->downloaded, set);
  bool is_global = job_clips_globally(owner->job);
  for (size_t i = 0; i < owner->used_count; i++) {
    if (!is_trained(self, set, i)) continue;
    if (owner->job->tasks.count) take_mean(&set->arrays[i], set->order.count);
    if ((is_global || !owner->used[i]->is_owned) && !push(self, set, i, error)) return false;
  }
  if (is_global) {
    queue_put(&self->pushed, memory_copy(&set->order, sizeof set->order));
    set->order = (step_order){0};
  } else {
    if (!take_steps(self, &set->order, set, error)) return false;
    clear_order(&set->order);
  }
  queue_put(&self->empty, set);
  return true;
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
    if (!take_steps(self, order, NULL, &error)) crew_fail(self->team->crew, &error);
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

static bool allocate(stepper *self, device *source, status *error) {
  const team *owner = self->team;
  for (size_t i = 0; i < owner->used_count; i++) {
    const part *each = owner->used[i];
    size_t size = (size_t)each->model->tensors.elements * sizeof(float);
    for (gradient_set *set = self->sets; set < self->sets + SETS; set++) {
      set->flags[i] = memory_new(bool, each->model->tensors.count);
      void *host = client_allocate(each->service, size, error);
      const mirror *twin = set > self->sets ? &self->sets[0].arrays[i] : NULL;
      if (!host || !mirror_create(&set->arrays[i], source, host, size, twin, error)) return false;
    }
  }
  return true;
}

stepper *stepper_create(const team *owner, reporter *reports, device *source, bool flags_count,
                        status *error) {
  stepper *self = memory_new(stepper, 1);
  self->team = owner;
  self->reports = reports;
  self->flags_count = flags_count;
  self->skips_in_a_row = memory_new(int, owner->partition.count);
  self->empty.crew = self->full.crew = self->downloaded.crew = self->pushed.crew = owner->crew;
  queue_put(&self->downloaded, self->sets);
  for (size_t i = 0; i < SETS; i++) queue_put(&self->empty, &self->sets[i]);
  if (allocate(self, source, error) && start_thread(self, deliver_sets, error) &&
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
  for (gradient_set *set = self->sets; set < self->sets + SETS; set++) {
    for (size_t i = 0; i < self->team->used_count; i++) {
      void *host = set->arrays[i].host;
      mirror_destroy(&set->arrays[i]);
      free(set->flags[i]);
      client_free(self->team->used[i]->service, host);
    }
    clear_order(&set->order);
  }
  for (size_t i = 0; i < self->pushed.count; i++) {
    clear_order(self->pushed.items[i]);
    free(self->pushed.items[i]);
  }
  queue_clear(&self->pushed);
  queue_clear(&self->downloaded);
  queue_clear(&self->empty);
  queue_clear(&self->full);
  free(self->skips_in_a_row);
  free(self);
}

bool stepper_begin(stepper *self, duty *duties, step_gradients *gradients, status *error) {
  gradient_set *previous;
  if (!queue_take(&self->empty, (void *)&self->open, error) ||
      !queue_take(&self->downloaded, (void *)&previous, error)) {
    free(duties);
    return false;
  }
  self->open->order.duties = duties;
  for (size_t i = 0; i < self->team->used_count; i++) {
    if (!is_trained(self, self->open, i)) continue;
    const mirror *each = &self->open->arrays[i];
    gradients->arrays[i] = each->array;
    gradients->flags[i] = self->open->flags[i];
    mirror_zero(each);
    memset(gradients->flags[i], false, self->team->used[i]->model->tensors.count);
  }
  return true;
}

void stepper_submit(stepper *self, step_order order) {
  order.duties = self->open->order.duties;
  self->open->order = order;
  queue_put(&self->full, self->open);
}
