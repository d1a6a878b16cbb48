#include "services/client/library/process.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "services/base/memory.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int *descriptors;
static size_t descriptor_count;
static _Atomic uint64_t fork_count;
static bool is_forked;

static void before_fork(void) {
  pthread_mutex_lock(&lock);
  fork_count++;
}

static void in_parent(void) { pthread_mutex_unlock(&lock); }

static void in_child(void) {
  is_forked = true;
  while (descriptor_count) close(descriptors[--descriptor_count]);
  pthread_mutex_unlock(&lock);
}

static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

bool process_check(status *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  return !is_forked || status_fail(error, STATUS_UNSUPPORTED,
                                   "this process was forked from one that had connected, and gRPC "
                                   "cannot work in it: spawn it, or fork before connecting");
}

bool process_is_forked(void) { return is_forked; }

uint64_t process_fork_count(void) { return fork_count; }

bool process_open_pair(int pair[2], status *error) {
  pthread_mutex_lock(&lock);
  bool ok = !socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) ||
            status_fail_errno(error, "cannot open a socket");
  if (ok) memory_append(descriptors, descriptor_count) = pair[0];
  pthread_mutex_unlock(&lock);
  return ok;
}

void process_close(int descriptor) {
  pthread_mutex_lock(&lock);
  size_t index = 0;
  while (descriptors[index] != descriptor) index++;
  descriptors[index] = descriptors[--descriptor_count];
  close(descriptor);
  pthread_mutex_unlock(&lock);
}
