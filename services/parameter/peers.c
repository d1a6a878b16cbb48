#include "services/parameter/peers.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/rpc/message.h"

static const double DEFAULT_STALL_SECONDS = 10;

// All of a service's outgoing channels are made here.
static bool connect_to(peer *self, status *error) {
  address_parts parts;
  if (!address_split(self->address, &parts) || parts.port == 0) {
    return status_fail(error, STATUS_INVALID, "a peer is HOST:PORT, not '%.200s'", self->address);
  }
  self->channel = rpc_channel_create(self->address, &self->group->shared->credentials);
  return true;
}

static bool must_give_up(void *context) {
  peer *self = context;
  self->has_stalled |= clock_seconds() - self->heard_at > self->group->stall_seconds;
  return self->has_stalled || self->group->is_cancelled;
}

void peer_start_call(peer *self, const char *method) {
  self->heard_at = clock_seconds();
  self->has_stalled = false;
  rpc_limits limits = {.interrupted = must_give_up, .context = self};
  self->call = rpc_start(self->channel, &pb_peers__descriptor, method, &limits);
}

void peer_end_call(peer *self) {
  rpc_close(self->call);
  rpc_free(self->manifest);
  self->call = NULL;
  self->manifest = NULL;
}

// One call of peers_run.
typedef struct errand {
  peer_task *task;
  void *context;
  pthread_mutex_t lock;
  pthread_cond_t finished;
  size_t running;
} errand;

typedef struct runner {
  errand *shared;
  peer *target;
  pthread_t thread;
} runner;

static void *run_task(void *context) {
  const runner *self = context;
  peer *target = self->target;
  status error;
  if (!self->shared->task(target, self->shared->context, &error)) {
    if (target->has_stalled) {
      status_set(&error, STATUS_DEADLINE, "it stalled for %g seconds",
                 target->group->stall_seconds);
    }
    target->failure = error;
    peer_end_call(target);
  }
  pthread_mutex_lock(&self->shared->lock);
  self->shared->running--;
  pthread_cond_signal(&self->shared->finished);
  pthread_mutex_unlock(&self->shared->lock);
  return NULL;
}

bool peers_run(peer_group *self, peer_task *task, void *context, status *error) {
  errand shared = {task, context};
  runner runners[PEERS_MAX_COUNT];
  size_t count = 0;
  pthread_mutex_lock(&shared.lock);
  for (peer *each = self->peers; each < self->peers + self->count; each++) {
    if (each->failure.code) continue;
    runner *next = &runners[count];
    *next = (runner){&shared, each};
    each->heard_at = clock_seconds();
    if (thread_start(&next->thread, run_task, next, &each->failure)) {
      count++;
    } else {
      peer_end_call(each);
    }
  }
  shared.running = count;
  while (shared.running && !self->is_cancelled) {
    self->is_cancelled = !waiter_wait(self->caller, &shared.finished, &shared.lock, error);
  }
  pthread_mutex_unlock(&shared.lock);
  for (size_t i = 0; i < count; i++) pthread_join(runners[i].thread, NULL);
  return !self->is_cancelled;
}

static bool ask(peer *self, void *message, status *error) {
  peer_start_call(self, "Survey");
  if (!rpc_send(self->call, message, (rpc_data){0}, true, error) ||
      !rpc_receive(self->call, &pb_survey_response__descriptor, (void *)&self->survey, error)) {
    return false;
  }
  peer_end_call(self);
  return self->survey->service != self->group->shared->identity ||
         status_fail(error, STATUS_INVALID, "it is this service");
}

bool peers_survey(peer_group *self, char *const *addresses, size_t count, const char *name,
                  status *error) {
  if (count == 0 || count > PEERS_MAX_COUNT) {
    return status_fail(error, STATUS_INVALID, "name 1 to %d peers, not %zu", PEERS_MAX_COUNT,
                       count);
  }
  if (self->stall_seconds == 0) self->stall_seconds = DEFAULT_STALL_SECONDS;
  self->peers = memory_new(peer, count);
  for (; self->count < count; self->count++) {
    self->peers[self->count] = (peer){self, addresses[self->count]};
    if (!connect_to(&self->peers[self->count], error)) return false;
  }
  PbSurveyRequest request = PB_SURVEY_REQUEST__INIT;
  request.component = (char *)name;
  return peers_run(self, ask, &request, error);
}

void peers_clear(peer_group *self) {
  for (size_t i = 0; i < self->count; i++) {
    peer_end_call(&self->peers[i]);
    rpc_free(self->peers[i].survey);
    rpc_channel_destroy(self->peers[i].channel);
  }
  free(self->peers);
}

char *peers_explain(const peer_group *self) {
  memory_text text;
  FILE *stream = memory_text_open(&text);
  for (const peer *each = self->peers; each < self->peers + self->count; each++) {
    if (!each->failure.code) continue;
    // gRPC puts the cause of a failed connection last.
    const char *reason = each->failure.message;
    const char *last = strrchr(reason, ':');
    bool is_down = each->failure.code == STATUS_UNAVAILABLE && last;
    int room = (int)(STATUS_MESSAGE_BYTES * 3 / 4 / self->count);
    fprintf(stream, "%s%s: %s%.*s", ftell(stream) ? "; " : "", each->address,
            is_down ? "it cannot be reached" : "", room, is_down ? last : reason);
  }
  return memory_text_close(&text);
}
