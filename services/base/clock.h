// Time. clock_seconds is monotonic.
#ifndef SERVICES_BASE_CLOCK_H
#define SERVICES_BASE_CLOCK_H

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

static inline double clock_read(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline double clock_seconds(void) { return clock_read(CLOCK_MONOTONIC); }

// Since 1970, for what other machines or later processes read. It may jump.
static inline int64_t clock_calendar_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// The time of day as RFC 3339 has it: "2027-01-02T03:04:05.678Z".
typedef struct clock_text {
  char text[32];
} clock_text;

static inline clock_text clock_now_text(void) {
  struct timespec now;
  struct tm parts;
  clock_gettime(CLOCK_REALTIME, &now);
  clock_text shown;
  size_t length = strftime(shown.text, sizeof shown.text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
  snprintf(shown.text + length, sizeof shown.text - length, ".%03ldZ", now.tv_nsec / 1000000);
  return shown;
}

static inline struct timespec clock_after(double seconds) {
  double until = clock_seconds() + seconds;
  struct timespec deadline = {.tv_sec = (time_t)until};
  deadline.tv_nsec = (long)((until - (double)deadline.tv_sec) * 1e9);
  return deadline;
}

// pthread_cond_wait that also returns after `seconds`.
static inline void clock_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, double seconds) {
  struct timespec deadline = clock_after(seconds);
  pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &deadline);
}

#endif
