#include "services/worker/stage/watchdog.h"

#include <math.h>
#include <semaphore.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/thread.h"

enum { LEEWAY = 5, TICKS_IN_THE_LIMIT = 20, NEVER = -1 };

// Time is counted in the thread's ticks, which stand still while the process is suspended.
struct watchdog {
  double tick_seconds;
  _Atomic int64_t now;
  _Atomic int64_t began;    // of the pass that is under way, or NEVER
  _Atomic int64_t longest;  // of those that have ended, or NEVER
  sem_t stop;
  pthread_t thread;
};

static void check(const watchdog *self) {
  int64_t began = self->began;
  int64_t longest = self->longest;
  if (began == NEVER || longest == NEVER) return;
  int64_t taken = self->now - began;
  if (taken <= MAXIMUM(TICKS_IN_THE_LIMIT, LEEWAY * (longest + 1))) return;
  log_at(LOG_ERROR,
         "a forward or backward has hung for %.0f seconds, so this process ends; if it was only "
         "slow, raise hang_seconds",
         ceil((double)(taken - 1) * self->tick_seconds));
  _exit(128 + SIGKILL);  // as if it were killed, after which launchers start it again
}

static void *watch(void *context) {
  watchdog *self = context;
  for (;;) {
    struct timespec next = clock_after(self->tick_seconds);
    if (sem_clockwait(&self->stop, CLOCK_MONOTONIC, &next) == 0) return NULL;
    self->now++;
    check(self);
  }
}

watchdog *watchdog_start(double seconds, status *error) {
  watchdog *self = memory_new(watchdog, 1);
  self->tick_seconds = seconds / TICKS_IN_THE_LIMIT;
  self->began = self->longest = NEVER;
  sem_init(&self->stop, 0, 0);
  if (!seconds || thread_start(&self->thread, watch, self, error)) return self;
  free(self);
  return NULL;
}

void watchdog_begin_pass(watchdog *self) {
  if (self) self->began = self->now;
}

void watchdog_end_pass(watchdog *self) {
  int64_t began = self ? atomic_exchange(&self->began, NEVER) : NEVER;
  if (began != NEVER) self->longest = MAXIMUM(self->longest, self->now - began);
}

void watchdog_stop(watchdog *self) {
  if (!self) return;
  sem_post(&self->stop);
  if (self->tick_seconds) pthread_join(self->thread, NULL);
  sem_destroy(&self->stop);
  free(self);
}
