#include "services/cli/supervisor.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/children.h"
#include "services/worker/records/events.h"
#include "services/worker/records/metrics.h"
#include "services/worker/recovery/setbacks.h"

// How long a failure that may be the consequence of another waits for that one to show.
static const double cause_wait_seconds = 2;
// How long the service gets to finish its writes after a worker has failed.
static const double service_wait_seconds = 10;

typedef struct supervisor {
  const job *plan;
  const job_words *words;
  const char *state;
  size_t memory_bytes;
  household *watched;  // or NULL
  children family;
  child *service;  // NULL if the job names its own
  child *workers;
  int worker_count;
  setbacks deaths[JOB_MAX_RANKS + 1];  // as the family's members
} supervisor;

static bool has_failed(const child *member) {
  return member->ended && member->latest.result != OUTCOME_DONE &&
         member->latest.result != OUTCOME_STOPPED;
}

// Without a word: by a signal, say.
static bool has_died(const child *member) {
  return member->ended && member->wait_status != 0 && member->latest.result == OUTCOME_DONE;
}

static bool has_stopped(const child *worker) {
  return worker->ended && worker->latest.result == OUTCOME_STOPPED;
}

static bool is_running(const child *member) { return !member->ended; }

static bool has_own_error(const child *member) {
  status_code code = member->latest.detail.code;
  return has_failed(member) && code != STATUS_CANCELLED && code != STATUS_UNAVAILABLE;
}

// Of those that pass the test the first to report, or NULL.
static const child *find(const child *members, int count, bool (*test)(const child *)) {
  const child *found = NULL;
  for (const child *each = members; each < members + count; each++) {
    if (test(each) && (!found || each->report_order < found->report_order)) found = each;
  }
  return found;
}

static const child *find_member(const supervisor *self, bool (*test)(const child *)) {
  return find(self->family.members, self->family.count, test);
}

static const child *find_worker(const supervisor *self, bool (*test)(const child *)) {
  return find(self->workers, self->worker_count, test);
}

static bool is_aborted(const supervisor *self) { return self->family.interrupts > 1; }

static outcome fail_with_cause(supervisor *self, status *error) {
  double deadline = clock_seconds() + cause_wait_seconds;
  while (!find_member(self, has_own_error) && clock_seconds() < deadline) {
    children_wait(&self->family, deadline - clock_seconds());
  }
  const child *culprit = find_member(self, has_own_error);
  child_describe_end(culprit ? culprit : find_member(self, has_failed), error);
  return OUTCOME_FAILED;
}

static outcome abort_run(status *error) {
  status_set(error, STATUS_CANCELLED,
             "killed; run the same command to resume from the last commit");
  return OUTCOME_STOPPED;
}

// Whether a child that has ended may be started again. One that was asked to end always may.
static bool allow_restart(supervisor *self, const child *member, status *error) {
  if (has_died(member)) {
    child_describe_end(member, error);
    setbacks *own = &self->deaths[member - self->family.members];
    if (!setbacks_allow(own, metrics_last_step(self->plan->out), error)) return false;
  } else {
    status_set(error, STATUS_CANCELLED, "%s was told to end", member->name);
  }
  events_add_death(self->plan->out, error->message);
  log_warning("%s; starting it again", error->message);
  return true;
}

static outcome start_service(supervisor *self, status *error) {
  for (;;) {
    char *data = memory_format("--data=%s", self->state);
    char *copy = self->plan->mirror ? memory_format("--mirror=%s", self->plan->mirror) : NULL;
    char memory[32];
    snprintf(memory, sizeof memory, "--memory=%zu", self->memory_bytes);
    char *processor = self->plan->service_uses_gpu ? "--device=cuda" : "--device=cpu";
    char *words[] = {"serve",     data, memory, processor, "--listen=127.0.0.1:0",
                     "--private", NULL, NULL,   NULL};
    char **more = words + ARRAY_LENGTH(words) - 3;
    if (copy) *more++ = copy;
    *more = household_admit(self->watched, "service");
    self->service = children_start(&self->family, "the parameter service", words, error);
    free(data);
    free(copy);
    if (!self->service) return OUTCOME_FAILED;
    while (!self->service->ended) {
      if (self->family.interrupts) return abort_run(error);
      if (self->service->report_order && self->service->latest.result == OUTCOME_DONE) {
        return OUTCOME_DONE;
      }
      children_wait(&self->family, INFINITY);
    }
    if (has_failed(self->service)) return fail_with_cause(self, error);
    if (!allow_restart(self, self->service, error)) return OUTCOME_FAILED;
  }
}

static bool start_worker(supervisor *self, int rank, status *error) {
  char services[STATUS_MESSAGE_BYTES + 16];
  char number[16];
  snprintf(number, sizeof number, "%d", rank);
  char **words = NULL;
  size_t count = 0;
  memory_append(words, count) = "worker";
  if (self->words->path) memory_append(words, count) = (char *)self->words->path;
  for (size_t i = 0; i < self->words->override_count; i++) {
    memory_append(words, count) = self->words->overrides[i];
  }
  if (self->service) {
    snprintf(services, sizeof services, "services=%s", self->service->latest.detail.message);
    memory_append(words, count) = services;
    memory_append(words, count) = "mirror=null";
    memory_append(words, count) = "service_device=null";
  }
  // An address that is wrong from the start must not be waited for without end.
  if (rank == self->worker_count) memory_append(words, count) = "--patience=60";
  memory_append(words, count) = "--private";
  memory_append(words, count) = "--rank";
  memory_append(words, count) = number;
  memory_append(words, count) =
      household_admit(self->watched, job_rank_name(self->plan, rank).text);
  memory_append(words, count) = NULL;
  child *started =
      children_start(&self->family, job_rank_name(self->plan, rank).text, words, error);
  free((void *)words);
  if (started && rank == 0) self->workers = started;
  if (started && rank == self->worker_count) self->worker_count++;
  return started != NULL;
}

static outcome start_all(supervisor *self, status *error) {
  outcome result = self->plan->service_count ? OUTCOME_DONE : start_service(self, error);
  for (int rank = 0; result == OUTCOME_DONE && rank < job_ranks(self->plan); rank++) {
    if (!start_worker(self, rank, error)) result = OUTCOME_FAILED;
  }
  return result;
}

// The service's port may be another's by now. So it takes a new one, and the workers are new too.
static outcome restart_ended(supervisor *self, status *error) {
  if (self->service && self->service->ended) {
    if (!allow_restart(self, self->service, error)) return OUTCOME_FAILED;
    children_kill(&self->family);
    return start_all(self, error);
  }
  for (int rank = 0; rank < self->worker_count; rank++) {
    const child *worker = &self->workers[rank];
    if (!has_died(worker) && !has_stopped(worker)) continue;
    if (!allow_restart(self, worker, error) || !start_worker(self, rank, error)) {
      return OUTCOME_FAILED;
    }
  }
  return OUTCOME_DONE;
}

static void signal_workers(const supervisor *self, int number) {
  for (int i = 0; i < self->worker_count; i++) child_signal(&self->workers[i], number);
}

static outcome stop_workers(supervisor *self, status *error) {
  log_line("committing, then stopping; a second Ctrl-C ends at once");
  signal_workers(self, SIGTERM);
  while (find_worker(self, is_running) && !find_member(self, has_failed)) {
    if (is_aborted(self) || find_member(self, has_died)) return abort_run(error);
    children_wait(&self->family, INFINITY);
  }
  if (find_member(self, has_failed)) return fail_with_cause(self, error);
  if (find_worker(self, has_died)) return abort_run(error);
  const child *stopped = find_worker(self, has_stopped);
  if (stopped) *error = stopped->latest.detail;
  return stopped ? OUTCOME_STOPPED : OUTCOME_DONE;
}

static bool is_unfinished(const child *worker) { return !worker->ended || worker->wait_status; }

static outcome await_workers(supervisor *self, status *error) {
  outcome result = OUTCOME_DONE;
  while (result == OUTCOME_DONE) {
    if (self->family.interrupts) return stop_workers(self, error);
    children_wait(&self->family, INFINITY);
    if (find_member(self, has_failed)) return fail_with_cause(self, error);
    if (!find_worker(self, is_unfinished)) break;
    if (!self->family.interrupts) result = restart_ended(self, error);
  }
  return result;
}

// The first failure is the one to tell, so the service's own counts only if there was none.
static outcome stop_service(supervisor *self, outcome result, status *error) {
  child *service = self->service;
  if (!service || service->ended) return result;
  double deadline = result == OUTCOME_FAILED ? clock_seconds() + service_wait_seconds : INFINITY;
  child_signal(service, SIGTERM);
  while (!service->ended && !is_aborted(self) && clock_seconds() < deadline) {
    children_wait(&self->family, deadline - clock_seconds());
  }
  if (result == OUTCOME_FAILED || !has_failed(service)) return result;
  child_describe_end(service, error);
  return OUTCOME_FAILED;
}

outcome supervisor_run(const job *plan, const job_words *words, const char *state,
                       size_t memory_bytes, household *watched, status *error) {
  supervisor self = {plan, words, state, memory_bytes, watched};
  if (!children_open(&self.family, plan->hang_seconds, error)) return OUTCOME_FAILED;
  outcome result = start_all(&self, error);
  if (result == OUTCOME_DONE) result = await_workers(&self, error);
  signal_workers(&self, SIGKILL);
  bool is_ready = self.service && self.service->report_order;
  if (is_ready) result = stop_service(&self, result, error);
  children_close(&self.family);
  return result;
}
