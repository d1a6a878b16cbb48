#include "services/report/series.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/records/metrics.h"

enum { MOST_MEANS = 128 };  // few enough for the line through them to be calm

// Of equal points the first is the lowest and the last the highest, so that a plateau keeps its
// ends.
static void merge(series_bucket *into, const series_bucket *later) {
  if (later->finite && (!into->finite || later->lowest.value < into->lowest.value))
    into->lowest = later->lowest;
  if (later->finite && (!into->finite || later->highest.value >= into->highest.value))
    into->highest = later->highest;
  into->sum += later->sum;
  into->step_sum += later->step_sum;
  into->finite += later->finite;
  into->count += later->count;
  if (!into->first_not_finite) into->first_not_finite = later->first_not_finite;
}

static void halve(series *self) {
  for (size_t i = 0; i < self->count; i += 2) {
    self->buckets[i / 2] = self->buckets[i];
    if (i + 1 < self->count) merge(&self->buckets[i / 2], &self->buckets[i + 1]);
  }
  self->count = (self->count + 1) / 2;
  self->halvings++;
}

void series_add(series *self, int64_t step, double value) {
  series_point point = {step, value};
  series_bucket single = isfinite(value) ? (series_bucket){point, point, value, (double)step, 1, 1}
                                         : (series_bucket){.count = 1, .first_not_finite = step};
  if (!self->buckets) {
    self->buckets = memory_new(series_bucket, SERIES_MOST_BUCKETS);
    self->first = point;
  }
  self->last = point;
  if (self->count && self->buckets[self->count - 1].count >> self->halvings == 0) {
    merge(&self->buckets[self->count - 1], &single);
    return;
  }
  if (self->count == SERIES_MOST_BUCKETS) halve(self);
  self->buckets[self->count++] = single;
}

static json_t *describe_point(series_point point) {
  return json_pack("[Io]", (json_int_t)point.step, metrics_number(point.value));
}

static void add_if_later(json_t *points, series_point point, int64_t *latest) {
  if (point.step <= *latest || !isfinite(point.value)) return;
  json_array_append_new(points, describe_point(point));
  *latest = point.step;
}

static json_t *describe_points(const series *self) {
  json_t *points = json_array();
  int64_t latest = 0;
  add_if_later(points, self->first, &latest);
  for (const series_bucket *each = self->buckets; each < self->buckets + self->count; each++) {
    if (each->lowest.step < each->highest.step) add_if_later(points, each->lowest, &latest);
    add_if_later(points, each->highest, &latest);
    add_if_later(points, each->lowest, &latest);
  }
  add_if_later(points, self->last, &latest);
  return points;
}

static json_t *describe_means(const series *self) {
  json_t *means = json_array();
  int64_t latest = 0;
  for (const series_bucket *each = self->buckets; each < self->buckets + self->count; each++) {
    if (!each->finite) continue;
    double count = (double)each->finite;
    add_if_later(means, (series_point){llround(each->step_sum / count), each->sum / count},
                 &latest);
  }
  return means;
}

json_t *series_describe(series *self, size_t buckets) {
  while (self->count > buckets) halve(self);
  json_t *not_finite = json_array();
  json_int_t not_finite_count = 0;
  for (const series_bucket *each = self->buckets; each < self->buckets + self->count; each++) {
    if (each->first_not_finite)
      json_array_append_new(not_finite, json_integer(each->first_not_finite));
    not_finite_count += each->count - each->finite;
  }
  json_t *all =
      json_pack("{so so sI so}", "points", describe_points(self), "not_finite", not_finite,
                "not_finite_count", not_finite_count, "last", describe_point(self->last));
  while (self->count > MOST_MEANS) halve(self);
  if (self->halvings) json_object_set_new(all, "means", describe_means(self));
  return all;
}

void series_clear(series *self) {
  free(self->buckets);
  *self = (series){0};
}
