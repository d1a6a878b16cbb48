#include "services/worker/recovery/joining.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/log.h"
#include "services/worker/recovery/resume.h"

// Ranks that start together meet well within this. Until then a new process's stop waits for
// training to begin, where it ends all of them in order.
static const double PROMPT_SECONDS = 5;
static const double LOOK_SECONDS = 1;  // between looks at whether the job is finished
enum { RETRY_MICROSECONDS = 100000 };

typedef struct vigil {
  team *team;
  membership *member;
  double since, looked_at;
  const client *service;  // that is awaited, or NULL for the other ranks
  bool has_told, is_finished;
} vigil;

static void await(vigil *self, const client *service) {
  self->service = service;
  self->since = self->looked_at = clock_seconds();
  self->has_told = false;
}

static void tell(vigil *self) {
  const status *cause = &self->member->last_break;
  log_line("waiting for %s%s%s%s",
           self->service ? "the `weighpoint serve` that `services` names at " : "the other ranks",
           self->service ? client_address(self->service) : "", cause->code ? ", after: " : "",
           cause->code ? cause->message : "");
  self->has_told = true;
}

static bool is_stopped(vigil *self) {
  bool is_late = clock_seconds() - self->since >= PROMPT_SECONDS;
  if (is_late && !self->has_told) tell(self);
  return (is_late || self->member->tenure) && *self->member->stop;
}

static bool is_over(void *context) {
  vigil *self = context;
  if (!self->service && !self->is_finished && clock_seconds() - self->looked_at >= LOOK_SECONDS) {
    self->is_finished = resume_is_finished(self->team, self->member->identity);
    self->looked_at = clock_seconds();
  }
  return self->is_finished || is_stopped(self);
}

// False if the failure of a call is final.
static bool may_retry(vigil *self, double patience, status *error) {
  if (is_stopped(self)) return status_fail(error, STATUS_CANCELLED, "stopped while it waited");
  if (!team_is_break(error->code) || (patience && clock_seconds() - self->since >= patience)) {
    return false;
  }
  usleep(RETRY_MICROSECONDS);
  return true;
}

static bool await_services(vigil *self, status *error) {
  double patience = self->member->tenure ? 0 : self->member->patience_seconds;
  PbShareRequest message = PB_SHARE_REQUEST__INIT;
  client_request request = {&message, .limits = {patience, is_over, self}};
  for (size_t i = 0; i < self->team->job->service_count; i++) {
    await(self, self->team->services[i]);
    while (!client_call(self->team->services[i], &request, NULL, error)) {
      if (!may_retry(self, patience, error)) return false;
    }
  }
  return true;
}

// A launcher may start a changed job while the one before it still makes its last commit.
static bool awaits_handover(const vigil *self, double since, const status *error) {
  const membership *member = self->member;
  bool waits = error->code == STATUS_CONFLICT && !member->tenure && !*member->stop &&
               clock_seconds() - since < member->handover_seconds;
  if (waits) log_line("waiting for the job before this one to end: %s", error->message);
  if (waits) sleep(1);
  return waits;
}

static bool call_join(vigil *self, PbJoinRequest *message, PbJoinResponse **met, status *error) {
  client_request request = {message, .limits = {.interrupted = is_over, .context = self}};
  double since = clock_seconds();
  do {
    if (!await_services(self, error)) return false;
    await(self, NULL);
    if (client_call(self->team->services[0], &request, (void *)met, error)) return true;
  } while (!self->is_finished &&
           (awaits_handover(self, since, error) || may_retry(self, 0, error)));
  return self->is_finished;
}

static bool check_partners(const team *self, const json_t *note, const PbJoinResponse *met,
                           status *error) {
  if (*met->failure) return status_fail(error, STATUS_CANCELLED, "%s", met->failure);
  bool ok = (int64_t)met->n_notes == job_ranks(self->job) && met->n_addresses == met->n_notes;
  if (!ok) return status_fail(error, STATUS_INTERNAL, "the service answered for other ranks");
  for (size_t i = 0; ok && i < met->n_notes; i++) {
    char whose[48];
    snprintf(whose, sizeof whose, "the job of rank %zu", i);
    json_t *theirs = keys_parse(met->notes[i], whose, error);
    ok = theirs && job_check_identity(note, theirs, whose, error);
    json_decref(theirs);
  }
  return ok;
}

bool joining_run(team *self, membership *member, const char *address, PbJoinResponse **met,
                 status *error) {
  json_t *note = json_deep_copy(member->identity);
  json_object_set_new(note, "steps", json_integer(self->job->steps));
  PbJoinRequest message = PB_JOIN_REQUEST__INIT;
  message.job = (char *)self->job->name;
  message.rank = (uint32_t)self->rank;
  message.ranks = (uint32_t)job_ranks(self->job);
  message.address = (char *)address;
  message.note = json_dumps(note, JSON_COMPACT | JSON_SORT_KEYS);
  message.tenure = member->tenure;
  *met = NULL;
  bool ok = call_join(&(vigil){self, member}, &message, met, error) &&
            (!*met || check_partners(self, note, *met, error));
  if (ok && *met) {
    self->generation = (*met)->generation;
    member->tenure = (*met)->tenure;
  }
  free(message.note);
  json_decref(note);
  return ok;
}
