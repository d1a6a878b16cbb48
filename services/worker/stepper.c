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
  mirror arrays[MODULE_MAX_COMPONENTS];
  bool *flags[MODULE_MAX_COMPONENTS];
} gradient_set;

struct stepper {
  const team *team;
  reporter *reports;
  bool flags_count;
  gradient_set sets[SETS];
  gradient_set *open;  // the one that the stage is adding to
  queue empty, full;
  queue downloaded;  // the sets share one array on a GPU, which is free while this has an item
  int skips_in_a_row[MODULE_MAX_COMPONENTS];
  // Under global clipping a step waits for every stage. If its gradients waited with it, a late
  // stage could run no further ahead than it has sets. So they are pushed, and a second thread
  // takes the steps from this queue of orders.
  queue pushed;
  pthread_t threads[2];
  size_t thread_count;
};

static PbWriter writer_of(const team *owner, const part *target, int64_t step) {
  PbWriter writer = PB_WRITER__INIT;
  writer.generation = target->generation;
  writer.step = (uint64_t)step;
  writer.contributor = (uint64_t)owner->rank;
  writer.sequence = 1;
  return writer;
}

static uint64_t pushes_of(const team *owner, const part *target) {
  return (uint64_t)(target->model->user_count * owner->job->replicas);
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
  PbWriter writer = writer_of(owner, target, set->order.step);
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

static bool measure(const team *owner, const part *target, int64_t step, team_share *share,
                    status *error) {
  PbWriter writer = writer_of(owner, target, step);
  PbMeasureRequest message = PB_MEASURE_REQUEST__INIT;
  message.component = target->name;
  message.writer = &writer;
  message.expected_pushes = pushes_of(owner, target);
  PbMeasureResponse *response;
  if (!team_call(owner, target->service, (client_request){&message}, (void *)&response, error))
    return false;
  *share = (team_share){target->index, response->squared_norm};
  rpc_free(response);
  return true;
}

static bool sum_squared_norms(const team *owner, int64_t step, double *total, status *error) {
  team_share shares[MODULE_MAX_COMPONENTS];
  size_t count = 0;
  for (size_t i = 0; i < owner->used_count; i++) {
    const part *each = owner->used[i];
    if (each->is_owned && !measure(owner, each, step, &shares[count++], error)) return false;
  }
  char round[32];
  snprintf(round, sizeof round, "norm %" PRId64, step);
  return team_sum(owner, round, (uint32_t)owner->partition.count, shares, count, total, error);
}

static bool check_skip(stepper *self, size_t index, const PbStepResponse *response, status *error) {
  int *in_a_row = &self->skips_in_a_row[index];
  *in_a_row = response->skipped ? *in_a_row + 1 : 0;
  if (!response->skipped) return true;
  const char *name = self->team->used[index]->name;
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
  report.count = order->divisor;
  report.busy_seconds = order->busy_seconds;
  report.idle_seconds = order->idle_seconds;
  return report;
}

// The call carries the gradient, or else it has been pushed and is clipped by the total.
static bool step(stepper *self, const step_order *order, size_t index, const gradient_set *carried,
                 double total_squared_norm, PbStageReport *report, status *error) {
  const team *owner = self->team;
  const part *target = owner->used[index];
  PbWriter writer = writer_of(owner, target, order->step);
  team_stashes stashes;
  team_declare(owner, target, order->step, &stashes);
  PbCommitOptions commit = commits_options(order->step, order->metadata);
  PbStepRequest message = PB_STEP_REQUEST__INIT;
  message.component = target->name;
  message.writer = &writer;
  message.expected_pushes = pushes_of(owner, target);
  message.divisor = order->divisor;
  message.stashes = stashes.list;
  message.n_stashes = stashes.count;
  if (order->commits) message.commit = &commit;

  client_request request = {&message};
  payload gradient = {0};
  if (carried) {
    gradient = pack(self, carried, index);
    message.gradient = &gradient.description;
    request.send = (rpc_data){&gradient.data, 1};
  } else {
    message.clipping_case = PB_STEP_REQUEST__CLIPPING_TOTAL_SQUARED_NORM;
    message.total_squared_norm = total_squared_norm;
  }

  gap_choice gap;
  gap_choose(&gap, owner, target, &message);

  PbStepResponse *response;
  bool ok = team_call(owner, target->service, request, (void *)&response, error) &&
            check_skip(self, index, response, error);
  if (ok)
    add_to_report(report, response, gap_found(&gap, response),
                  schedule_staleness(&owner->schedule, target->delay, order->step));
  free((void *)gradient.description.tensors);
  rpc_free(response);
  return ok;
}

static bool take_steps(stepper *self, const step_order *order, const gradient_set *carried,
                       status *error) {
  const team *owner = self->team;
  if (owner->replica > 0) return true;  // the first one owns the components
  double total = 0;
  if (!carried && !sum_squared_norms(owner, order->step, &total, error)) return false;
  if (order->commits && !commits_prune(owner, false, error)) return false;
  PbStageReport report = begin_report(owner, order);
  for (size_t i = 0; i < owner->used_count; i++) {
    if (!owner->used[i]->is_owned) continue;
    if (!step(self, order, i, carried, total, &report, error)) return false;
    if (order->commits) fault_point("worker.committing");
  }
  return reporter_send(self->reports, &report, error);
}

static bool deliver(stepper *self, gradient_set *set, status *error) {
  const team *owner = self->team;
  for (size_t i = 0; i < owner->used_count; i++) {
    if (!mirror_download(&set->arrays[i], error)) return false;
  }
  queue_put(&self->downloaded, set);
  bool is_global = job_clips_globally(owner->job);
  for (size_t i = 0; i < owner->used_count; i++) {
    if ((is_global || !owner->used[i]->is_owned) && !push(self, set, i, error)) return false;
  }
  if (is_global) {
    queue_put(&self->pushed, memory_copy(&set->order, sizeof set->order));
  } else {
    if (!take_steps(self, &set->order, set, error)) return false;
    free(set->order.metadata);
  }
  set->order.metadata = NULL;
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
    free(order->metadata);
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
    free(set->order.metadata);
  }
  for (size_t i = 0; i < self->pushed.count; i++) {
    free(((step_order *)self->pushed.items[i])->metadata);
    free(self->pushed.items[i]);
  }
  queue_clear(&self->pushed);
  queue_clear(&self->downloaded);
  queue_clear(&self->empty);
  queue_clear(&self->full);
  free(self);
}

bool stepper_begin(stepper *self, step_gradients *gradients, status *error) {
  gradient_set *previous;
  if (!queue_take(&self->empty, (void *)&self->open, error) ||
      !queue_take(&self->downloaded, (void *)&previous, error)) {
    return false;
  }
  for (size_t i = 0; i < self->team->used_count; i++) {
    const mirror *each = &self->open->arrays[i];
    gradients->arrays[i] = each->array;
    gradients->flags[i] = self->open->flags[i];
    mirror_zero(each);
    memset(gradients->flags[i], false, self->team->used[i]->model->tensors.count);
  }
  return true;
}

void stepper_submit(stepper *self, step_order order) {
  self->open->order = order;
  queue_put(&self->full, self->open);
}
