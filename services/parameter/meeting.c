#include "services/parameter/meeting.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/layout.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/parameter/roster.h"
#include "services/parameter/waiter.h"
#include "services/rpc/message.h"

enum { MAX_NOTE_BYTES = 64 << 10 };

// Each rank gets a copy of all ranks' notes.
enum { MAX_ALL_NOTES_BYTES = 4 << 20 };

// More than there can be calls, so some job is always idle and can be forgotten.
enum { MAX_JOBS = 2 * RPC_MAX_CALLS };

// The calls of a job that has just been killed take a moment to end.
static const double STRANGER_SECONDS = 2;

typedef struct job {
  char *name;
  int calls;
  roster roster;
} job;

struct meetings {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  job *jobs[MAX_JOBS];  // a ring
  size_t next_job;
  int attendants;
  bool is_ending;
};

static void destroy_job(job *doomed) {
  if (!doomed) return;
  roster_clear(&doomed->roster);
  free(doomed->name);
  free(doomed);
}

meetings *meetings_create(void) { return memory_new(meetings, 1); }

void meetings_destroy(meetings *self) {
  for (size_t i = 0; self && i < MAX_JOBS; i++) destroy_job(self->jobs[i]);
  free(self);
}

void meetings_dismiss(meetings *self, double grace_seconds) {
  double deadline = clock_seconds() + grace_seconds;
  pthread_mutex_lock(&self->lock);
  self->is_ending = true;
  pthread_cond_broadcast(&self->changed);
  while (self->attendants && clock_seconds() < deadline) {
    clock_wait(&self->changed, &self->lock, deadline - clock_seconds());
  }
  if (self->attendants)
    log_warning("a job has not paused in time; it goes back to its last commit");
  pthread_mutex_unlock(&self->lock);
}

static job *find_job(const meetings *self, const char *name) {
  for (size_t i = 0; i < MAX_JOBS && self->jobs[i]; i++) {
    if (!strcmp(self->jobs[i]->name, name)) return self->jobs[i];
  }
  return NULL;
}

static job *add_job(meetings *self, const char *name) {
  job **place;
  do {
    place = &self->jobs[self->next_job++ % MAX_JOBS];
  } while (*place && (*place)->calls);
  destroy_job(*place);
  *place = memory_new(job, 1);
  (*place)->name = memory_string(name);
  return *place;
}

// A call's stay in a job, under the lock.
typedef struct visit {
  meetings *owner;
  rpc_call *call;
  job *job;
  roster *roster;
} visit;

static bool enter(meetings *self, rpc_call *call, const char *name, visit *result, status *error) {
  if (!layout_check_name("job", name, error)) return false;
  pthread_mutex_lock(&self->lock);
  job *found = find_job(self, name);
  if (!found) found = add_job(self, name);
  found->calls++;
  *result = (visit){self, call, found, &found->roster};
  return true;
}

static bool leave(const visit *self, bool ok, status *error) {
  if (!ok) status_add_context(error, "job '%s'", self->job->name);
  self->job->calls--;
  pthread_cond_broadcast(&self->owner->changed);
  pthread_mutex_unlock(&self->owner->lock);
  return ok;
}

static bool await_change(const visit *self, status *error) {
  waiter caller = {waiter_call_has_left, self->call};
  return waiter_wait(&caller, &self->owner->changed, &self->owner->lock, error);
}

static bool check_not_ending(const visit *self, status *error) {
  return !self->owner->is_ending || status_fail(error, STATUS_UNAVAILABLE, "its service is ending");
}

static bool join(const visit *self, seat *own, status *error) {
  double deadline = clock_seconds() + STRANGER_SECONDS;
  while (roster_is_stranger(self->roster, own->request)) {
    if (clock_seconds() > deadline) {
      return status_fail(error, STATUS_CONFLICT,
                         "it is running with other settings: stop it, or choose another `name`");
    }
    if (!await_change(self, error)) return false;
  }
  uint64_t microseconds = (uint64_t)clock_calendar_ns() / 1000;
  if (!roster_take_seat(self->roster, own, microseconds, error)) return false;
  pthread_cond_broadcast(&self->owner->changed);
  while (!own->answer) {
    if (own->is_displaced) return roster_refuse_displaced(own->request->rank, error);
    bool ok = check_not_ending(self, error);
    if (ok && !rpc_is_abandoned(self->call) && roster_confirm_seat(self->roster, own)) break;
    if (ok && await_change(self, error)) continue;
    roster_leave_seat(self->roster, own);
    return false;
  }
  return true;
}

static bool serve_join(void *context, rpc_call *call, const void *message, status *error) {
  const PbJoinRequest *request = message;
  if (request->rank >= request->ranks || request->ranks > MAX_RANKS) {
    return status_fail(error, STATUS_INVALID, "there is no rank %u of %u, where the limit is %d",
                       request->rank, request->ranks, MAX_RANKS);
  }
  size_t room = MINIMUM(MAX_NOTE_BYTES, MAX_ALL_NOTES_BYTES / request->ranks);
  if (strlen(request->address) + strlen(request->note) > room) {
    return status_fail(error, STATUS_EXHAUSTED, "address and note may have %zu bytes", room);
  }
  seat own = {.request = request};
  visit stay;
  bool ok = enter(context, call, request->job, &stay, error) &&
            leave(&stay, join(&stay, &own, error), error) &&
            rpc_send(call, &own.answer->base, (rpc_data){0}, true, error);
  rpc_free(own.answer);
  return ok;
}

static bool send_notice(const visit *self, status *error) {
  PbNotice notice = PB_NOTICE__INIT;
  pthread_mutex_unlock(&self->owner->lock);
  bool ok = rpc_send(self->call, &notice.base, (rpc_data){0}, false, error);
  pthread_mutex_lock(&self->owner->lock);
  return ok;
}

// It only ever ends by failing.
static void attend(const visit *self, uint64_t generation, status *error) {
  self->owner->attendants++;
  self->roster->attendants += generation != 0;
  bool ok = check_not_ending(self, error);
  bool has_told = false;
  while (ok && (!generation || roster_check_generation(self->roster, generation, error))) {
    bool is_due = !has_told && (self->owner->is_ending || (generation && self->roster->is_pausing));
    ok = is_due ? send_notice(self, error) : await_change(self, error);
    has_told |= is_due;
  }
  self->roster->attendants -= generation != 0;
  self->owner->attendants--;
}

static bool serve_attend(void *context, rpc_call *call, const void *message, status *error) {
  const PbAttendRequest *request = message;
  visit stay;
  if (!enter(context, call, request->job, &stay, error)) return false;
  attend(&stay, request->generation, error);
  return leave(&stay, false, error);
}

static bool serve_announce(void *context, rpc_call *call, const void *message, status *error) {
  const PbAnnounceRequest *request = message;
  PbAnnounceResponse response = PB_ANNOUNCE_RESPONSE__INIT;
  visit stay;
  if (!enter(context, call, request->job, &stay, error)) return false;
  roster_announce(stay.roster, request);
  return leave(&stay, true, error) && rpc_send(call, &response.base, (rpc_data){0}, true, error);
}

static exchange *find_round(const visit *self, const PbExchangeRequest *request, bool may_add,
                            status *error) {
  if (!roster_check_generation(self->roster, request->generation, error)) return NULL;
  return rounds_find(&self->roster->rounds, request, may_add, error);
}

static bool sum_parts(const visit *self, const PbExchangeRequest *request,
                      PbExchangeResponse *answer, status *error) {
  exchange *round = find_round(self, request, true, error);
  if (round) exchange_give(round, request);
  while (round && round->missing) {
    round = await_change(self, error) ? find_round(self, request, false, error) : NULL;
  }
  if (round) exchange_answer(round, request, answer);
  return round != NULL;
}

static bool serve_exchange(void *context, rpc_call *call, const void *message, status *error) {
  const PbExchangeRequest *request = message;
  PbExchangeResponse response = PB_EXCHANGE_RESPONSE__INIT;
  visit stay;
  bool ok = exchange_check(request, error) && enter(context, call, request->job, &stay, error) &&
            leave(&stay, sum_parts(&stay, request, &response, error), error) &&
            rpc_send(call, &response.base, (rpc_data){0}, true, error);
  free(response.attachment.data);
  return ok;
}

rpc_service meetings_service(meetings *self) {
  static const rpc_method methods[] = {{"Join", serve_join},
                                       {"Attend", serve_attend},
                                       {"Announce", serve_announce},
                                       {"Exchange", serve_exchange},
                                       {0}};
  return (rpc_service){&pb_jobs__descriptor, methods, self};
}
