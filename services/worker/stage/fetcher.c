#include "services/worker/stage/fetcher.h"

#include <assert.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/worker/mirror.h"

// For a forward, for a backward that is on older weights, and for the set that is on its way.
enum { PLACES = 3 };
enum { MOST_IDLE_ACTIONS = 1024 };  // that it walks ahead of the stage while no weights are needed

typedef struct place {
  weights_key key;
  bool is_filled;
  bool is_abandoned;  // by a cancelled pull, which the service may yet write to
  int64_t last_use;   // the last action, by its count, that is known to need it
  mirror weights;
} place;

struct fetcher {
  const team *team;
  const part *source;
  const site *site;
  place places[PLACES];
  size_t place_count;

  schedule plan;
  schedule_position start;
  sampler draws;
  pthread_t thread;
  bool has_thread;
  atomic_bool is_halted;
  // Counts of actions, under the crew's lock.
  int64_t supplied;  // have their weights
  int64_t finished;  // need them no more
  int64_t begun;
};

static void free_place(const fetcher *self, place *target) {
  void *host = target->weights.host;
  mirror_destroy(&target->weights);
  client_free(self->source->service, host);
}

// Gives a place memory that nothing else writes to.
static bool renew_place(const fetcher *self, place *target, status *error) {
  free_place(self, target);
  target->is_abandoned = false;
  size_t size = (size_t)self->source->model->tensors.elements * dtype_size(self->team->precision);
  void *host = client_allocate(self->source->service, size, error);
  if (!host || !mirror_create(&target->weights, self->site->memory, host, size, NULL, error))
    return false;
  mirror_pin(&target->weights, self->site->gpu);
  return true;
}

fetcher *fetcher_create(const team *owner, const part *source, const site *where) {
  fetcher *self = memory_new(fetcher, 1);
  self->team = owner;
  self->source = source;
  self->site = where;
  self->place_count =
      where->gpu ? (size_t)schedule_weight_sets(&owner->schedule, owner->stage) : PLACES;
  return self;
}

static void halt(fetcher *self) {
  if (!self->has_thread) return;
  crew *threads = self->team->crew;
  pthread_mutex_lock(&threads->lock);
  self->is_halted = true;
  pthread_cond_broadcast(&threads->changed);
  pthread_mutex_unlock(&threads->lock);
  pthread_join(self->thread, NULL);
  self->has_thread = self->is_halted = false;
}

void fetcher_destroy(fetcher *self) {
  if (!self) return;
  halt(self);
  for (size_t i = 0; i < PLACES; i++) free_place(self, &self->places[i]);
  sampler_clear(&self->draws);
  free(self);
}

static place *find(fetcher *self, weights_key wanted) {
  for (place *each = self->places; each < self->places + self->place_count; each++) {
    if (each->is_filled && weights_key_equal(each->key, wanted)) return each;
  }
  return NULL;
}

static place *least_recently_used(fetcher *self) {
  place *oldest = self->places;
  for (place *each = oldest; each < self->places + self->place_count; each++) {
    if (each->last_use < oldest->last_use) oldest = each;
  }
  return oldest;
}

static bool should_end(void *context) {
  const fetcher *self = context;
  return self->is_halted || self->team->crew->has_failed;
}

// Called with the crew's lock, which it releases while it pulls.
static place *fill(fetcher *self, weights_key wanted, status *error) {
  crew *threads = self->team->crew;
  place *target = least_recently_used(self);
  while (target->last_use >= self->finished) {
    if (self->is_halted || !crew_wait(threads, error)) return NULL;
  }
  target->is_filled = false;
  pthread_mutex_unlock(&threads->lock);
  double began = clock_seconds();
  bool ok = team_pull(self->source, wanted.version, team_view(self->team, wanted.ahead),
                      target->weights.host,
                      (rpc_limits){.interrupted = should_end, .context = self}, error) &&
            mirror_upload(&target->weights, error);
  trace_add(self->team->trace, began,
            (trace_mark){TRACE_PULL, (int32_t)self->source->index, .version = wanted.version,
                         .ahead = wanted.ahead});
  if (!ok && !self->is_halted) crew_fail(threads, error);
  pthread_mutex_lock(&threads->lock);
  target->key = wanted;
  target->is_filled = ok;
  target->is_abandoned = !ok;
  return ok ? target : NULL;
}

// Called with the crew's lock. False if the thread is to end.
static bool supply(fetcher *self, weights_key wanted, status *error) {
  if (wanted.version == DUTY_NO_VERSION) {
    while (self->supplied > self->finished + MOST_IDLE_ACTIONS) {
      if (self->is_halted || !crew_wait(self->team->crew, error)) return false;
    }
    return true;
  }
  place *holder = find(self, wanted);
  if (!holder) holder = fill(self, wanted, error);
  if (holder) holder->last_use = self->supplied;
  return holder != NULL;
}

static void *run(void *context) {
  fetcher *self = context;
  crew *threads = self->team->crew;
  schedule_position position = self->start;
  status error;
  pthread_mutex_lock(&threads->lock);
  for (;;) {
    schedule_action next = schedule_advance(&self->plan, self->team->stage, &position);
    if (next.kind == ACTION_END) break;
    weights_key wanted = duty_weights(self->team, &self->draws, &self->plan, self->source, next);
    if (!supply(self, wanted, &error)) break;
    self->supplied++;
    pthread_cond_broadcast(&threads->changed);
  }
  pthread_mutex_unlock(&threads->lock);
  return NULL;
}

bool fetcher_follow(fetcher *self, const schedule *plan, schedule_position position,
                    const sampler *draws, status *error) {
  halt(self);
  if (!trail_settle(self->site->trail, error)) return false;
  for (place *each = self->places; each < self->places + self->place_count; each++) {
    each->last_use = -1;
    if ((!each->weights.host || each->is_abandoned) && !renew_place(self, each, error))
      return false;
  }
  self->plan = *plan;
  self->start = position;
  sampler_clear(&self->draws);
  self->draws = sampler_copy(draws);
  self->supplied = self->finished = self->begun = 0;
  self->has_thread = thread_start(&self->thread, run, self, error);
  return self->has_thread;
}

static void finish_actions(const trail_task *task) {
  fetcher *self = task->context;
  crew *threads = self->team->crew;
  pthread_mutex_lock(&threads->lock);
  self->finished = task->number;
  pthread_cond_broadcast(&threads->changed);
  pthread_mutex_unlock(&threads->lock);
}

bool fetcher_next(fetcher *self, weights_key wanted, const void **weights, status *error) {
  crew *threads = self->team->crew;
  trail_then(self->site->trail, (trail_task){finish_actions, self, .number = self->begun++});
  pthread_mutex_lock(&threads->lock);
  bool is_needed = wanted.version != DUTY_NO_VERSION;
  bool ok = true;
  while (ok && is_needed && self->supplied < self->begun) ok = crew_wait(threads, error);
  place *holder = find(self, wanted);
  pthread_mutex_unlock(&threads->lock);
  assert(holder || !ok || !is_needed);
  *weights = holder ? holder->weights.array : NULL;
  return ok;
}

const void *fetcher_peek(fetcher *self, weights_key present, weights_key *found) {
  const place *newest = NULL;
  pthread_mutex_lock(&self->team->crew->lock);
  for (place *each = self->places; each < self->places + self->place_count; each++) {
    if (!each->is_filled || each->last_use < self->begun || weights_key_equal(each->key, present))
      continue;
    if (!newest || each->last_use > newest->last_use) newest = each;
  }
  if (newest) *found = newest->key;
  pthread_mutex_unlock(&self->team->crew->lock);
  return newest ? newest->weights.array : NULL;
}
