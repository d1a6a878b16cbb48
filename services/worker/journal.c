#include "services/worker/journal.h"

#include <inttypes.h>

#include "services/base/clock.h"
#include "services/base/log.h"

int64_t journal_evaluated(const json_t *progress) {
  return json_integer_value(json_object_get(progress, "evaluated"));
}

bool journal_open(journal *self, const job *settings, const json_t *progress, status *error) {
  metrics_options options = {
      .out = settings->out,
      .steps = settings->steps,
      .tokens_per_step = settings->step_every * settings->micro_batch * settings->length,
      .checkpoint = json_object_get(progress, "metrics"),
  };
  *self = (journal){.metrics = metrics_open(&options, error),
                    .evaluated = journal_evaluated(progress),
                    .step_began = clock_seconds()};
  return self->metrics != NULL;
}

void journal_close(journal *self) {
  metrics_close(self->metrics);
  self->metrics = NULL;
}

bool journal_end_step(journal *self, const schedule *plan, int64_t step, status *error) {
  if (!self->metrics) return true;
  double now = clock_seconds();
  metrics_step line = {.step = step,
                       .loss = self->loss,
                       .seconds = now - self->step_began,
                       .awaits_validation = schedule_evaluates(plan, step)};
  self->loss = 0;
  self->step_began = now;
  return metrics_record(self->metrics, &line, error);
}

bool journal_end_evaluation(journal *self, int64_t step, double val_loss, double began,
                            status *error) {
  if (!self->metrics) return true;
  self->evaluated = step;
  self->step_began += clock_seconds() - began;
  if (metrics_awaited_step(self->metrics) == step)
    return metrics_validate(self->metrics, val_loss, error);
  // The job was cut short to end at a step whose line had been written.
  log_line("val_loss %.4f at step %" PRId64, val_loss, step);
  return true;
}

bool journal_checkpoint(journal *self, char **metadata, status *error) {
  *metadata = NULL;
  if (!self->metrics) return true;
  json_t *lines = metrics_checkpoint(self->metrics, error);
  if (!lines) return false;
  json_t *progress =
      json_pack("{sIso}", "evaluated", (json_int_t)self->evaluated, "metrics", lines);
  *metadata = json_dumps(progress, JSON_COMPACT);
  json_decref(progress);
  return true;
}
