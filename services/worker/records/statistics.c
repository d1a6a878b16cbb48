#include "services/worker/records/statistics.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/records/metrics.h"
#include "services/worker/records/statistics_epoch.h"

// A step that some stages have reported.
typedef struct open_step {
  struct open_step *next;
  int missing;
  PbStageReport reports[];  // by stage
} open_step;

struct statistics {
  statistics_options with;
  step_file steps, epochs;
  int64_t written_step;
  open_step *oldest;
};

statistics *statistics_open(const statistics_options *options, status *error) {
  statistics *self = memory_new(statistics, 1);
  self->with = *options;
  self->written_step = options->start_step;
  int64_t found;
  if (step_file_open(&self->steps, options->fence, STATISTICS_FILE, options->start_step, &found,
                     error) &&
      (!options->steps_per_epoch || step_file_open(&self->epochs, options->fence, EPOCHS_FILE,
                                                   options->start_step, &found, error))) {
    return self;
  }
  statistics_close(self);
  return NULL;
}

static void drop_oldest(statistics *self) {
  open_step *next = self->oldest->next;
  free(self->oldest);
  self->oldest = next;
}

void statistics_close(statistics *self) {
  if (!self) return;
  while (self->oldest) drop_oldest(self);
  step_file_close(&self->steps);
  step_file_close(&self->epochs);
  free(self);
}

static json_t *describe_stage(const PbStageReport *report) {
  return json_pack(
      "{so so so so so si so*}", "grad_norm", metrics_number(sqrt(report->squared_norm)), "gap",
      metrics_number(report->gap), "staleness", metrics_number(report->staleness), "busy_seconds",
      metrics_number(report->busy_seconds), "idle_seconds", metrics_number(report->idle_seconds),
      "skipped", report->skipped != 0, "gpu_bytes",
      report->gpu_bytes ? json_integer((json_int_t)report->gpu_bytes) : NULL);
}

static json_t *describe_step(const statistics *self, const PbStageReport *reports) {
  json_t *stages = json_array();
  double squared_norm = 0;
  double gap = 0;
  double rate = 0;
  bool skipped = false;
  for (const PbStageReport *each = reports; each < reports + self->with.stages; each++) {
    json_array_append_new(stages, describe_stage(each));
    squared_norm += each->squared_norm;
    gap += each->gap;
    rate = fmax(rate, each->rate);
    skipped |= each->skipped;
  }
  const PbStageReport *last = &reports[self->with.stages - 1];
  int64_t period = self->with.steps_per_epoch;
  return json_pack("{sI so* so so so so so si so}", "step", (json_int_t)last->step, "epoch",
                   period ? json_integer((last->step - 1) / period + 1) : NULL, "loss",
                   metrics_number(last->loss), "count", metrics_number(last->count), "lr",
                   metrics_number(rate), "grad_norm", metrics_number(sqrt(squared_norm)), "gap",
                   metrics_number(gap), "skipped", skipped, "stages", stages);
}

static bool write_new(const step_file *file, json_t *line, status *error) {
  bool ok = line && step_file_append(file, line, error);
  json_decref(line);
  return ok;
}

static bool write_oldest(statistics *self, status *error) {
  json_t *line = describe_step(self, self->oldest->reports);
  drop_oldest(self);
  self->written_step++;
  if (!write_new(&self->steps, line, error)) return false;
  int64_t period = self->with.steps_per_epoch;
  return !period || self->written_step % period ||
         write_new(&self->epochs,
                   statistics_sum_epoch(&self->steps, self->written_step, period, error), error);
}

bool statistics_add(statistics *self, const PbStageReport *report, status *error) {
  size_t stages = (size_t)self->with.stages;
  open_step **place = &self->oldest;
  int64_t due = self->written_step + 1;
  for (; report->stage < stages && *place && (*place)->reports[report->stage].step; due++)
    place = &(*place)->next;
  if (report->stage >= stages || report->step != due) {
    return status_fail(error, STATUS_CONFLICT, "no report of step %" PRId64 " is due from stage %u",
                       report->step, report->stage);
  }
  if (!*place) {
    *place = memory_zeroed(1, sizeof(open_step) + stages * sizeof *report);
    (*place)->missing = self->with.stages;
  }
  (*place)->reports[report->stage] = *report;
  return --(*place)->missing || write_oldest(self, error);
}
