#include "services/worker/stage/step_calls.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/records/vitals.h"
#include "services/worker/recovery/commits.h"
#include "services/worker/stage/gap.h"

enum { MOST_SKIPS_IN_A_ROW = 10 };

static PbWriter writer_of(const team *owner, const part *target, const step_order *order) {
  PbWriter writer = PB_WRITER__INIT;
  writer.generation = target->generation;
  writer.step = (uint64_t)order->duties[target->index].version;
  writer.contributor = (uint64_t)owner->rank;
  writer.sequence = 1;
  return writer;
}

static bool is_to_step(const step_order *order, const part *target) {
  return target->is_owned && order->duties[target->index].pushes > 0;
}

static bool call(const team *owner, trace_kind kind, const step_order *order, const part *target,
                 client_request request, void *response, status *error) {
  double began = clock_seconds();
  bool ok = team_call(owner, target->service, request, response, error);
  trace_add(owner->trace, began,
            (trace_mark){(int32_t)kind, (int32_t)target->index, order->step,
                         order->duties[target->index].version});
  return ok;
}

bool step_calls_push(const team *owner, const step_order *order, const part *target,
                     payload *gradient, status *error) {
  PbWriter writer = writer_of(owner, target, order);
  PbPushRequest message = PB_PUSH_REQUEST__INIT;
  message.component = target->name;
  message.writer = &writer;
  message.gradient = &gradient->description;
  client_request request = {&message, .send = {&gradient->data, 1}};
  return call(owner, TRACE_PUSH, order, target, request, NULL, error);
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
  if (!call(owner, TRACE_MEASURE, order, target, (client_request){&message}, (void *)&response,
            error))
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

static bool check_skip(const step_caller *self, const part *target, const PbStepResponse *response,
                       status *error) {
  int *in_a_row = &self->skips_in_a_row[target->index];
  *in_a_row = response->skipped ? *in_a_row + 1 : 0;
  if (!response->skipped) return true;
  const char *name = target->name;
  log_warning("'%s' skipped step %" PRIu64 ", whose gradient is not finite (%" PRIu64 " so far)",
              name, response->version, response->skipped_steps);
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
  report.gpu_bytes = order->gpu_bytes;
  return report;
}

// The call carries this rank's gradient, or else that has been pushed and is clipped by the total.
static bool step(const step_caller *self, const step_order *order, const part *target,
                 payload *carried, double total_squared_norm, PbStageReport *report,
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
  if (carried && due->is_own && !target->is_summed) {
    message.gradient = &carried[target->use].description;
    request.send = (rpc_data){&carried[target->use].data, 1};
  } else if (!carried) {
    message.clipping_case = PB_STEP_REQUEST__CLIPPING_TOTAL_SQUARED_NORM;
    message.total_squared_norm = total_squared_norm * squared_divisor(owner, due);
  }

  gap_choice gap;
  gap_choose(&gap, owner, target, &message);

  PbStepResponse *response;
  trace_kind kind = order->commits ? TRACE_STEP_AND_COMMIT : TRACE_STEP;
  bool ok = call(owner, kind, order, target, request, (void *)&response, error) &&
            check_skip(self, target, response, error);
  if (ok)
    add_to_report(report, response, gap_found(&gap, response),
                  schedule_staleness(&owner->schedule, target->delay, order->step));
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

bool step_calls_take(const step_caller *self, const step_order *order, payload *carried,
                     status *error) {
  const team *owner = self->team;
  vitals_count_step(order->step, order->busy_seconds, order->idle_seconds);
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
