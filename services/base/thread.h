// Background threads. They block all signals, which leaves those to the program's own threads.
#ifndef SERVICES_BASE_THREAD_H
#define SERVICES_BASE_THREAD_H

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/status.h"

// For starting threads in other ways: they inherit the mask. Returns the one to restore.
static inline sigset_t thread_block_signals(void) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  return previous;
}

static inline void thread_restore_signals(const sigset_t *previous) {
  pthread_sigmask(SIG_SETMASK, previous, NULL);
}

// With a NULL `thread` it is detached.
static inline bool thread_start(pthread_t *thread, void *(*run)(void *), void *context,
                                status *error) {
  sigset_t previous = thread_block_signals();
  pthread_t started;
  int failure = pthread_create(&started, NULL, run, context);
  thread_restore_signals(&previous);
  if (failure) {
    errno = failure;
    return status_fail_errno(error, "cannot start a thread");
  }
  if (thread) {
    *thread = started;
  } else {
    pthread_detach(started);
  }
  return true;
}

// Sleeps for that long, or until the flag is set.
static inline void thread_rest(double seconds, const atomic_bool *is_stopping) {
  double until = clock_seconds() + seconds;
  while (!*is_stopping && clock_seconds() < until) usleep(20000);
}

#endif
