#include "services/cli/supervisor.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "services/base/clock.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/children.h"

// How long a failure that may be the consequence of another waits for that one to show.
static const double cause_wait_seconds = 2;
// How long the service gets to finish its writes after a worker has failed.
static const double service_wait_seconds = 10;

typedef struct supervisor {
  children family;
  child *service;  // NULL if the job names its own
  child *workers;
  int worker_count;
} supervisor;

// How likely it is that a child's end caused the others' ends, in rising order.
typedef enum blame { BLAME_NONE, BLAME_LOST_CONTACT, BLAME_OWN_ERROR, BLAME_SILENT_END } blame;

static bool has_stopped(const child *worker) {
  return worker->ended && worker->latest.result == OUTCOME_STOPPED;
}

static blame blame_of(const supervisor *self, const child *member) {
  if (!member->ended || has_stopped(member)) return BLAME_NONE;
  if (member->wait_status == 0 && member != self->service) return BLAME_NONE;
  if (member->latest.result == OUTCOME_DONE) return BLAME_SILENT_END;
  status_code code = member->latest.detail.code;
  bool lost = code == STATUS_UNAVAILABLE || code == STATUS_CANCELLED || code == STATUS_DEADLINE;
  return lost ? BLAME_LOST_CONTACT : BLAME_OWN_ERROR;
}

// The child most to blame, of equals the first to report; NULL while none has failed.
static const child *find_culprit(const supervisor *self) {
  const child *culprit = NULL;
  blame most = BLAME_NONE;
  for (int i = 0; i < self->family.count; i++) {
    const child *member = &self->family.members[i];
    blame own = blame_of(self, member);
    if (own > most || (culprit && own == most && member->report_order < culprit->report_order)) {
      culprit = member;
      most = own;
    }
  }
  return culprit;
}

static bool is_aborted(const supervisor *self) { return self->family.interrupts > 1; }

static outcome fail_with_cause(supervisor *self, status *error) {
  double deadline = clock_seconds() + cause_wait_seconds;
  children_wait(&self->family, 0.1);  // a process's sockets close before its end can be seen
  while (blame_of(self, find_culprit(self)) == BLAME_LOST_CONTACT && clock_seconds() < deadline) {
    children_wait(&self->family, deadline - clock_seconds());
  }
  child_describe_end(find_culprit(self), error);
  return OUTCOME_FAILED;
}

static outcome abort_run(status *error) {
  status_set(error, STATUS_CANCELLED,
             "killed; run the same command to resume from the last commit");
  return OUTCOME_STOPPED;
}

static outcome start_service(supervisor *self, const char *state, const char *mirror,
                             status *error) {
  char *data = memory_format("--data=%s", state);
  char *copy = mirror ? memory_format("--mirror=%s", mirror) : NULL;
  char *words[] = {"serve", data, "--listen=127.0.0.1:0", "--private", copy, NULL};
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
  return fail_with_cause(self, error);
}

static bool start_workers(supervisor *self, const job *plan, const job_words *given,
                          status *error) {
  char services[STATUS_MESSAGE_BYTES + 16];
  char rank[16];
  char **words = NULL;
  size_t count = 0;
  memory_append(words, count) = "worker";
  if (given->path) memory_append(words, count) = (char *)given->path;
  for (size_t i = 0; i < given->override_count; i++) {
    memory_append(words, count) = given->overrides[i];
  }
  if (self->service) {
    snprintf(services, sizeof services, "services=%s", self->service->latest.detail.message);
    memory_append(words, count) = services;
  }
  memory_append(words, count) = "--private";
  memory_append(words, count) = "--rank";
  memory_append(words, count) = rank;
  memory_append(words, count) = NULL;

  self->workers = &self->family.members[self->family.count];
  for (; self->worker_count < job_ranks(plan); self->worker_count++) {
    snprintf(rank, sizeof rank, "%d", self->worker_count);
    rank_name name = job_rank_name(plan, self->worker_count);
    if (!children_start(&self->family, name.text, words, error)) break;
  }
  free((void *)words);
  return self->worker_count == job_ranks(plan);
}

static void signal_workers(const supervisor *self, int number) {
  for (int i = 0; i < self->worker_count; i++) child_signal(&self->workers[i], number);
}

static const child *find_stopped(const supervisor *self) {
  for (int i = 0; i < self->worker_count; i++) {
    if (has_stopped(&self->workers[i])) return &self->workers[i];
  }
  return NULL;
}

static bool any_worker_runs(const supervisor *self) {
  for (int i = 0; i < self->worker_count; i++) {
    if (!self->workers[i].ended) return true;
  }
  return false;
}

static outcome await_workers(supervisor *self, status *error) {
  bool asked = false;
  while (any_worker_runs(self) && !find_culprit(self)) {
    if (is_aborted(self)) return abort_run(error);
    if (self->family.interrupts && !asked) {
      log_line("committing, then stopping; a second Ctrl-C ends at once");
      child_signal(&self->workers[0], SIGTERM);
      asked = true;
    }
    // One that stopped before training began has not told the others, who would wait for it.
    if (find_stopped(self)) signal_workers(self, SIGTERM);
    children_wait(&self->family, INFINITY);
  }
  const child *culprit = find_culprit(self);
  const child *stopped = find_stopped(self);
  if (stopped && (!culprit || blame_of(self, culprit) == BLAME_LOST_CONTACT)) {
    *error = stopped->latest.detail;
    return OUTCOME_STOPPED;
  }
  return culprit ? fail_with_cause(self, error) : OUTCOME_DONE;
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
  if (result == OUTCOME_FAILED || service->wait_status == 0) return result;
  child_describe_end(service, error);
  return OUTCOME_FAILED;
}

outcome supervisor_run(const job *plan, const job_words *words, const char *state, status *error) {
  supervisor self = {0};
  if (!children_open(&self.family, error)) return OUTCOME_FAILED;
  outcome result =
      plan->service_count ? OUTCOME_DONE : start_service(&self, state, plan->mirror, error);
  if (result == OUTCOME_DONE) {
    bool started = start_workers(&self, plan, words, error);
    result = started ? await_workers(&self, error) : OUTCOME_FAILED;
    signal_workers(&self, SIGKILL);
    result = stop_service(&self, result, error);
  }
  children_close(&self.family);
  return result;
}
