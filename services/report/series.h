// A figure over a run's steps, in bounded memory. Neighbours share a bucket once there are too
// many, and a bucket keeps its lowest and its highest point, so no spike is lost.
#ifndef SERVICES_REPORT_SERIES_H
#define SERVICES_REPORT_SERIES_H

#include <jansson.h>
#include <stdint.h>

enum { SERIES_MOST_BUCKETS = 512 };

typedef struct series_point {
  int64_t step;  // 0 if there is no such point
  double value;
} series_point;

typedef struct series_bucket {
  series_point lowest, highest;
  double sum, step_sum;  // of the finite points
  int64_t finite, count;
  int64_t first_not_finite;  // its step, or 0
} series_bucket;

// Starts as {0}.
typedef struct series {
  series_bucket *buckets;
  size_t count;
  int halvings;  // a bucket takes 2^halvings points
  series_point first, last;
} series;

// Steps are from 1, and rise.
void series_add(series *self, int64_t step, double value);

// Call it once. It thins the series to at most `buckets`, and gives an object with
//   points      [step, value] of the first, the last, and each bucket's extremes
//   means       [step, value] of the means of runs of points, if there are many
//   not_finite  each bucket's first such step, and `not_finite_count`
//   last        [step, value or null]
json_t *series_describe(series *self, size_t buckets);

void series_clear(series *self);

#endif
