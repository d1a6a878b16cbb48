// Monotonic time, in seconds.
#ifndef SERVICES_BASE_CLOCK_H
#define SERVICES_BASE_CLOCK_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

static inline double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// Since 1970, for what other machines or later processes read. It may jump.
static inline int64_t clock_calendar_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// pthread_cond_wait that also returns after `seconds`.
static inline void clock_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, double seconds) {
  double until = clock_seconds() + seconds;
  struct timespec deadline = {.tv_sec = (time_t)until};
  deadline.tv_nsec = (long)((until - (double)deadline.tv_sec) * 1e9);
  pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &deadline);
}

#endif
