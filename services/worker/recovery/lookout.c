#include "services/worker/recovery/lookout.h"

#include <stdlib.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/base/thread.h"

enum { POLL_MICROSECONDS = 20000 };

// An Attend call, with its thread.
typedef struct post {
  team *team;
  rpc_channel *channel;
  rpc_call *call;
  uint64_t generation;
  pthread_t thread;
  bool has_thread;
} post;

struct lookout {
  team *team;
  const atomic_bool *stop;
  atomic_bool is_done;
  post *posts;  // by service
  size_t post_count;
  pthread_t herald;
  bool has_herald;
};

static void *attend(void *context) {
  post *self = context;
  PbAttendRequest message = PB_ATTEND_REQUEST__INIT;
  message.job = (char *)self->team->job->name;
  message.generation = self->generation;
  status error;
  PbNotice *notice;
  bool ok = rpc_send(self->call, &message.base, (rpc_data){0}, true, &error);
  while (ok && rpc_receive(self->call, &pb_notice__descriptor, (void *)&notice, &error)) {
    self->team->is_pausing = true;
    rpc_free(notice);
  }
  if (error.code == STATUS_CONFLICT) status_set(&error, error.code, "another rank has begun anew");
  error.code = STATUS_UNAVAILABLE;
  crew_fail(self->team->crew, &error);
  return NULL;
}

static bool is_done(void *context) { return ((lookout *)context)->is_done; }

// A signal handler can only raise the flag, so it is polled.
static void *announce_stop(void *context) {
  lookout *self = context;
  while (!self->is_done && !*self->stop) usleep(POLL_MICROSECONDS);
  if (self->is_done) return NULL;
  self->team->is_pausing = true;
  team_announce(self->team, "", (rpc_limits){.interrupted = is_done, .context = self});
  return NULL;
}

lookout *lookout_start(team *owner, const rpc_credentials *credentials, const atomic_bool *stop,
                       status *error) {
  lookout *self = memory_new(lookout, 1);
  // Ranks meet on the first service, and rank 0 decides on a pause for all.
  size_t count = owner->rank == 0 ? owner->job->service_count : 1;
  *self = (lookout){.team = owner, .stop = stop, .posts = memory_new(post, count)};
  bool ok = self->has_herald = thread_start(&self->herald, announce_stop, self, error);
  for (size_t i = 0; ok && i < count; i++) {
    post *each = &self->posts[self->post_count++];
    each->team = owner;
    each->generation = i == 0 ? owner->generation : 0;
    each->channel = rpc_channel_create(owner->job->services[i], credentials);
    each->call = rpc_start(each->channel, &pb_jobs__descriptor, "Attend", &(rpc_limits){0});
    ok = each->has_thread = thread_start(&each->thread, attend, each, error);
  }
  if (ok) return self;
  crew_fail(owner->crew, error);
  lookout_stop(self);
  return NULL;
}

void lookout_stop(lookout *self) {
  if (!self) return;
  self->is_done = true;
  for (post *each = self->posts; each < self->posts + self->post_count; each++) {
    rpc_cancel(each->call);
    if (each->has_thread) pthread_join(each->thread, NULL);
    rpc_close(each->call);
    rpc_channel_destroy(each->channel);
  }
  if (self->has_herald) pthread_join(self->herald, NULL);
  free(self->posts);
  free(self);
}
