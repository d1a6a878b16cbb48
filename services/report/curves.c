#include "services/report/curves.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/report/figures.h"
#include "services/report/lines.h"
#include "services/report/series.h"
#include "services/worker/records/metrics.h"
#include "services/worker/records/statistics.h"

// The curves of a run share BUCKETS, which bounds the page at about half a megabyte a run.
enum { MOST_CURVES = 1024, BUCKETS = 8192, FEWEST_BUCKETS = 16 };

typedef struct curve {
  char *name;  // as JSON spells it
  size_t name_length;
  int stage;
  series values;
} curve;

typedef struct reading {
  figures line;
  int64_t step;
  curve *curves;
  size_t count;
  size_t recent;  // lines name their figures in one order, so the search goes on from here
  bool has_too_many;
  double seconds, processed, busy_seconds, idle_seconds;
  int64_t skipped;
} reading;

static curve *find_curve(reading *self, const char *name, size_t length, int stage) {
  for (size_t i = 0; i < self->count; i++) {
    self->recent = self->recent + 1 < self->count ? self->recent + 1 : 0;
    curve *each = &self->curves[self->recent];
    if (each->stage == stage && each->name_length == length && !memcmp(each->name, name, length))
      return each;
  }
  self->has_too_many |= self->count == MOST_CURVES;
  if (self->has_too_many) return NULL;
  memory_append(self->curves, self->count) =
      (curve){memory_format("%.*s", (int)length, name), length, stage};
  return &self->curves[self->count - 1];
}

static void plot(reading *self, const figure *source, double value) {
  curve *target = find_curve(self, source->name, source->name_length, source->stage);
  if (target) series_add(&target->values, self->step, value);
}

static void plot_as(reading *self, const char *name, int stage, double value) {
  plot(self, &(figure){name, strlen(name), stage}, value);
}

static bool begin_line(reading *self, const char *text) {
  if (!figures_scan(&self->line, text)) return false;
  for (const figure *each = self->line.items; each < self->line.items + self->line.count; each++) {
    if (each->stage >= 0 || !figure_is(each, "step")) continue;
    double step = figure_value(each);
    if (!(step >= (double)self->step + 1 && step < 0x1p53)) return false;
    self->step = (int64_t)step;
    return true;
  }
  return false;
}

static bool take_metrics(void *context, const char *text) {
  reading *self = context;
  if (!begin_line(self, text)) return false;
  double seconds = 0;
  double speed = 0;
  for (const figure *each = self->line.items; each < self->line.items + self->line.count; each++) {
    if (figure_is(each, "step")) continue;
    double value = figure_value(each);
    if (figure_is(each, "seconds")) {
      seconds = fmax(value, 0);
      continue;
    }
    if (figure_is(each, "tokens_per_second") || figure_is(each, "examples_per_second"))
      speed = fmax(value, 0);
    plot(self, each, value);
  }
  self->seconds += seconds;
  self->processed += speed * seconds;
  plot_as(self, "elapsed", -1, self->seconds);
  return true;
}

static bool take_statistics(void *context, const char *text) {
  reading *self = context;
  if (!begin_line(self, text)) return false;
  double busy = 0;
  for (const figure *each = self->line.items; each < self->line.items + self->line.count; each++) {
    bool is_stage = each->stage >= 0;
    // A gap is null where it was not measured.
    bool is_gap = is_stage && figure_is(each, "gap") && *each->value != 'n';
    if (is_gap || figure_is(each, is_stage ? "grad_norm" : "lr")) {
      plot(self, each, figure_value(each));
    } else if (!is_stage && figure_is(each, "skipped")) {
      self->skipped += figure_value(each) > 0;
    } else if (is_stage && figure_is(each, "busy_seconds")) {
      busy = fmax(figure_value(each), 0);
    } else if (is_stage && figure_is(each, "idle_seconds")) {
      double idle = fmax(figure_value(each), 0);
      self->busy_seconds += busy;
      self->idle_seconds += idle;
      if (busy + idle > 0) plot_as(self, "idle_share", each->stage, idle / (busy + idle));
    }
  }
  return true;
}

static json_t *describe_curves(reading *self) {
  json_t *all = json_array();
  for (curve *each = self->curves; each < self->curves + self->count; each++) {
    char *quoted = memory_format("\"%s\"", each->name);
    json_t *name = json_loads(quoted, JSON_DECODE_ANY, NULL);
    free(quoted);
    json_t *one = series_describe(&each->values, MAXIMUM(BUCKETS / self->count, FEWEST_BUCKETS));
    json_object_set_new(one, "name", name ? name : json_string("?"));
    if (each->stage >= 0) json_object_set_new(one, "stage", json_integer(each->stage));
    json_array_append_new(all, one);
  }
  return all;
}

bool curves_read(const char *folder, json_t *run, status *error) {
  reading self = {0};
  json_t *notes = json_object_get(run, "notes");
  bool ok = lines_read(folder, METRICS_FILE, take_metrics, &self, notes, error);
  json_int_t last_step = self.step;
  self.step = 0;
  ok = ok && lines_read(folder, STATISTICS_FILE, take_statistics, &self, notes, error);
  if (self.has_too_many)
    json_array_append_new(notes, json_sprintf("only the first %d figures are shown", MOST_CURVES));
  json_object_set_new(run, "curves", describe_curves(&self));
  json_object_set_new(
      run, "totals",
      json_pack("{sI so so so sI}", "step", last_step, "seconds", metrics_number(self.seconds),
                "speed", metrics_number(self.processed / self.seconds), "idle_share",
                metrics_number(self.idle_seconds / (self.busy_seconds + self.idle_seconds)),
                "skipped", (json_int_t)self.skipped));
  for (size_t i = 0; i < self.count; i++) {
    free(self.curves[i].name);
    series_clear(&self.curves[i].values);
  }
  free(self.curves);
  free(self.line.items);
  return ok;
}
