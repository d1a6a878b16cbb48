#include "services/base/pool.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/memory.h"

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

// Reads up to two numbers from FOLDER/NAME; those that are not there stay 0.
static void read_numbers(const char *folder, const char *name, double numbers[2]) {
  char *path = memory_format("%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  free(path);
  if (!file) return;
  char line[64];
  if (fgets(line, sizeof line, file)) {
    char *rest;
    numbers[0] = strtod(line, &rest);
    numbers[1] = strtod(rest, NULL);
  }
  fclose(file);
}

// In processors, from the files of cgroup v2 or v1.
static double folder_quota(const char *folder) {
  double limit[2] = {0}, period[2] = {0};
  read_numbers(folder, "cpu.max", limit);
  if (limit[0] > 0 && limit[1] > 0) return limit[0] / limit[1];
  read_numbers(folder, "cpu.cfs_quota_us", limit);
  read_numbers(folder, "cpu.cfs_period_us", period);
  return limit[0] > 0 && period[0] > 0 ? limit[0] / period[0] : INFINITY;
}

// The least quota of a cgroup and those above it.
static double inherited_quota(const char *mount, const char *group) {
  char *folder = memory_format("%s%s/", mount, group);
  double quota = INFINITY;
  for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
    *slash = '\0';
    quota = fmin(quota, folder_quota(folder));
  }
  free(folder);
  return quota;
}

static double cgroup_quota(void) {
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return INFINITY;
  double quota = INFINITY;
  char line[1024];  // ID:CONTROLLERS:PATH
  while (fgets(line, sizeof line, file)) {
    char *newline = strchr(line, '\n');
    if (newline) *newline = '\0';
    const char *group = strchr(line, '/');
    if (!group) continue;
    if (!strncmp(line, "0::", 3)) {
      quota = fmin(quota, inherited_quota("/sys/fs/cgroup", group));
    } else if (strstr(line, ":cpu:") || strstr(line, ":cpu,") || strstr(line, ",cpu:")) {
      quota = fmin(quota, inherited_quota("/sys/fs/cgroup/cpu", group));
    }
  }
  fclose(file);
  return quota;
}

int pool_processors(void) {
  cpu_set_t allowed;
  long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
  return (int)fmax(1, fmin((double)count, ceil(cgroup_quota())));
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

  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // new threads inherit it
  // Where the system refuses more threads, those that started do the work.
  for (; self->helper_count < wanted; self->helper_count++) {
    helper *next = &self->helpers[self->helper_count];
    *next = (helper){.owner = self, .woken = PTHREAD_COND_INITIALIZER, .avoided = -1};
    if (pthread_create(&next->thread, NULL, help, next) != 0) break;
    pthread_setname_np(next->thread, "pool");
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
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
