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
      .tokens_per_step =
          settings->replicas * settings->step_every * settings->micro_batch * settings->length,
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
  self->step_began = now;
  return metrics_record(self->metrics, &line, error);
}

bool journal_end_evaluation(journal *self, int64_t step, const json_t *figures, double began,
                            status *error) {
  if (!self->metrics) return true;
  self->evaluated = step;
  self->step_began += clock_seconds() - began;
  if (metrics_awaited_step(self->metrics) == step)
    return metrics_validate(self->metrics, figures, error);
  // The job was cut short to end at a step whose line had been written.
  const json_t *loss = json_object_get(figures, "loss");
  if (loss) log_line("val_loss %.4f at step %" PRId64, json_number_value(loss), step);
  return true;
}

bool journal_checkpoint(journal *self, json_t *states, char **metadata, status *error) {
  *metadata = NULL;
  json_t *lines = self->metrics ? metrics_checkpoint(self->metrics, error) : NULL;
  if (self->metrics && !lines) return false;
  json_t *progress =
      lines ? json_pack("{sIso}", "evaluated", (json_int_t)self->evaluated, "metrics", lines)
            : json_object();
  if (states) json_object_set(progress, "states", states);
  *metadata = json_dumps(progress, JSON_COMPACT);
  json_decref(progress);
  return true;
}
