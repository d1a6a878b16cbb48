#include "services/base/pool.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/machine.h"
#include "services/base/memory.h"
#include "services/base/thread.h"

// One call of pool_run. It lives on the caller's stack.
typedef struct loop {
  pool_task *task;
  void *context;
  int64_t count;
  _Atomic int64_t next;
  int helpers;  // how many are inside it
  pthread_cond_t deserted;
  struct loop *later;
} loop;

typedef struct helper {
  pool *owner;
  pthread_t thread;
  pthread_cond_t woken;
  bool asleep;
  int avoided;  // the processor that its affinity leaves out, or -1
} helper;

struct pool {
  pthread_mutex_t lock;
  loop *loops;  // oldest first
  bool stopping;
  cpu_set_t allowed;
  int helper_count;
  helper *helpers;
};

int pool_processors(void) {
  cpu_set_t allowed;
  long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
  return (int)fmax(1, fmin((double)count, ceil(machine_processor_quota())));
}

static void work_through(loop *work) {
  for (int64_t index; (index = atomic_fetch_add(&work->next, 1)) < work->count;) {
    work->task(work->context, index);
  }
}

static void *help(void *argument) {
  helper *self = argument;
  pool *owner = self->owner;
  pthread_mutex_lock(&owner->lock);
  while (!owner->stopping) {
    loop *work = owner->loops;
    while (work && work->next >= work->count) work = work->later;
    self->asleep = !work;
    if (!work) {
      pthread_cond_wait(&self->woken, &owner->lock);
      continue;
    }
    work->helpers++;
    pthread_mutex_unlock(&owner->lock);
    work_through(work);
    pthread_mutex_lock(&owner->lock);
    if (--work->helpers == 0) pthread_cond_signal(&work->deserted);
  }
  pthread_mutex_unlock(&owner->lock);
  return NULL;
}

pool *pool_create(int threads) {
  int wanted = (threads > 0 ? threads : pool_processors()) - 1;
  pool *self = memory_new(pool, 1);
  pthread_mutex_init(&self->lock, NULL);
  if (sched_getaffinity(0, sizeof self->allowed, &self->allowed) != 0) CPU_ZERO(&self->allowed);
  self->helpers = memory_new(helper, wanted);

  // Where the system refuses more threads, those that started do the work.
  for (; self->helper_count < wanted; self->helper_count++) {
    helper *next = &self->helpers[self->helper_count];
    *next = (helper){.owner = self, .woken = PTHREAD_COND_INITIALIZER, .avoided = -1};
    if (!thread_start(&next->thread, help, next, &(status){0})) break;
    pthread_setname_np(next->thread, "pool");
  }
  return self;
}

void pool_destroy(pool *self) {
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  self->stopping = true;
  pthread_mutex_unlock(&self->lock);
  for (int i = 0; i < self->helper_count; i++) {
    pthread_cond_signal(&self->helpers[i].woken);
    pthread_join(self->helpers[i].thread, NULL);
    pthread_cond_destroy(&self->helpers[i].woken);
  }
  pthread_mutex_destroy(&self->lock);
  free(self->helpers);
  free(self);
}

// Linux tends to start a woken thread on the processor of its waker, where the two take turns for
// milliseconds. So a helper may run anywhere but there.
static void keep_away(helper *self, int processor) {
  cpu_set_t others = self->owner->allowed;
  if (processor < 0 || processor == self->avoided || CPU_COUNT(&others) < 2) return;
  CPU_CLR(processor, &others);
  pthread_setaffinity_np(self->thread, sizeof others, &others);
  self->avoided = processor;
}

static void wake_helpers(pool *self, int64_t wanted) {
  int processor = sched_getcpu();
  for (int i = 0; i < self->helper_count && wanted > 0; i++) {
    helper *sleeper = &self->helpers[i];
    if (!sleeper->asleep) continue;
    sleeper->asleep = false;
    keep_away(sleeper, processor);
    pthread_cond_signal(&sleeper->woken);
    wanted--;
  }
}

// The link that points at `work`; for NULL, the end of the list.
static loop **find_link(pool *self, const loop *work) {
  loop **link = &self->loops;
  while (*link && *link != work) link = &(*link)->later;
  return link;
}

void pool_run(pool *self, int64_t count, pool_task *task, void *context) {
  if (!self || self->helper_count == 0 || count < 2) {
    for (int64_t index = 0; index < count; index++) task(context, index);
    return;
  }
  loop work = {
      .task = task, .context = context, .count = count, .deserted = PTHREAD_COND_INITIALIZER};
  pthread_mutex_lock(&self->lock);
  *find_link(self, NULL) = &work;
  wake_helpers(self, count - 1);
  pthread_mutex_unlock(&self->lock);

  work_through(&work);

  pthread_mutex_lock(&self->lock);
  *find_link(self, &work) = work.later;
  while (work.helpers > 0) pthread_cond_wait(&work.deserted, &self->lock);
  pthread_mutex_unlock(&self->lock);
  pthread_cond_destroy(&work.deserted);
}

typedef struct trial {
  pool_attempt *attempt;
  void *context;
  atomic_bool has_failed;
  status *error;
} trial;

static void run_attempt(void *context, int64_t index) {
  trial *self = context;
  status cause;
  if (self->has_failed || self->attempt(self->context, index, &cause)) return;
  if (!atomic_exchange(&self->has_failed, true)) *self->error = cause;
}

bool pool_try(pool *self, int64_t count, pool_attempt *attempt, void *context, status *error) {
  trial all = {attempt, context, .error = error};
  pool_run(self, count, run_attempt, &all);
  return !all.has_failed;
}
