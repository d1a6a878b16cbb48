// A histogram of durations that threads add to, and read, without a lock.
#ifndef SERVICES_BASE_METER_H
#define SERVICES_BASE_METER_H

#include <math.h>
#include <stdatomic.h>
#include <stdint.h>

enum { METER_BUCKETS = 20 };

// Starts as {0}.
typedef struct meter {
  _Atomic uint64_t counts[METER_BUCKETS];
  _Atomic uint64_t nanoseconds;
} meter;

// A bucket's longest duration.
static inline double meter_bound(int bucket) {
  static const double seconds[METER_BUCKETS] = {1e-4,  2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3,    0.01,
                                                0.025, 0.05,   0.1,  0.25, 0.5,    1,       2.5,
                                                5,     10,     30,   60,   300,    INFINITY};
  return seconds[bucket];
}

static inline void meter_add(meter *self, double seconds) {
  int bucket = 0;
  while (seconds > meter_bound(bucket)) bucket++;
  self->nanoseconds += seconds > 0 ? (uint64_t)(seconds * 1e9) : 0;
  self->counts[bucket]++;
}

#endif
