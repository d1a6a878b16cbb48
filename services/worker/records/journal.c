#include "services/worker/records/journal.h"

#include <inttypes.h>

#include "services/base/clock.h"
#include "services/base/log.h"

int64_t journal_evaluated(const json_t *progress) {
  return json_integer_value(json_object_get(progress, "evaluated"));
}

int64_t journal_early_end(const json_t *progress) {
  return json_integer_value(json_object_get(progress, "early_end"));
}

int64_t journal_drained_at(const json_t *progress) {
  return json_integer_value(json_object_get(progress, "drained_at"));
}

void journal_drain(json_t *progress, int64_t step) {
  json_object_set_new(progress, "drained_at", json_integer(step));
  if (journal_evaluated(progress) < step - 1)
    json_object_set_new(progress, "evaluated", json_integer(step - 1));
  metrics_forgo_validations(json_object_get(progress, "metrics"), step);
}

bool journal_open(journal *self, const job *settings, const json_t *progress, const drafts *fence,
                  status *error) {
  metrics_options options = {
      .fence = fence,
      .out = settings->out,
      .steps = settings->steps,
      .tokens_per_step =
          settings->replicas * settings->step_every * settings->micro_batch * settings->length,
      .counts_examples = settings->torch.task != NULL,
      .checkpoint = json_object_get(progress, "metrics"),
  };
  const json_t *best = json_object_get(progress, "best");
  *self = (journal){.metrics = metrics_open(&options, error),
                    .best = json_is_array(best) ? json_deep_copy(best) : json_array(),
                    .keep_best = settings->keep_best,
                    .evaluated = journal_evaluated(progress),
                    .step_began = clock_seconds(),
                    .patience = patience_restore(json_object_get(progress, "patience")),
                    .early_end = journal_early_end(progress),
                    .drained_at = journal_drained_at(progress)};
  return self->metrics != NULL;
}

void journal_close(journal *self) {
  metrics_close(self->metrics);
  json_decref(self->best);
  mix_clear(&self->mix);
  *self = (journal){0};
}

bool journal_end_step(journal *self, const schedule *plan, int64_t step, status *error) {
  if (!self->metrics) return true;
  double now = clock_seconds();
  metrics_step line = {.step = step,
                       .loss = self->loss,
                       .seconds = now - self->step_began,
                       .awaits_validation = schedule_evaluates(plan, step),
                       .processed = self->processed,
                       .figures = self->mix.figures,
                       .summary = self->mix.summary};
  self->step_began = now;
  return metrics_record(self->metrics, &line, error);
}

static double loss_at(const json_t *ranking, size_t place) {
  return json_number_value(json_array_get(json_array_get(ranking, place), 1));
}

// Enters a validation loss in a ranking, which keeps `size` entries at most. Of equals the earlier
// step is the better. A `loss` that is no number is left out.
static void rank_loss(json_t *ranking, int64_t size, int64_t step, const json_t *loss) {
  double value = json_number_value(loss);
  size_t place = 0;
  while (place < json_array_size(ranking) && loss_at(ranking, place) <= value) place++;
  if (json_is_number(loss)) {
    json_array_insert_new(ranking, place, json_pack("[If]", (json_int_t)step, value));
  }
  while (json_array_size(ranking) > (size_t)size) json_array_remove(ranking, (size_t)size);
}

bool journal_end_evaluation(journal *self, int64_t step, const json_t *figures, double began,
                            status *error) {
  if (!self->metrics) return true;
  const json_t *loss = json_object_get(figures, "loss");
  rank_loss(self->best, self->keep_best, step, loss);
  self->evaluated = step;
  self->step_began += clock_seconds() - began;
  if (metrics_awaited_step(self->metrics) == step)
    return metrics_validate(self->metrics, figures, error);
  // The job was cut short to end at a step whose line had been written.
  if (loss) log_line("val_loss %.4f at step %" PRId64, json_number_value(loss), step);
  return true;
}

bool journal_judge(journal *self, const job *settings, const schedule *plan, int64_t step,
                   const json_t *figures, status *error) {
  const patience_rule *rule = &settings->early_stopping;
  // An evaluation that only the job's end brings must not change what a longer job does.
  if (!self->metrics || self->early_end || step % plan->eval_every) return true;
  if (!patience_count(&self->patience, rule, step, figures, error)) return false;
  if (self->patience.misses < rule->evaluations) return true;
  self->early_end = schedule_earliest_end(plan, step);
  if (self->early_end >= plan->steps) return true;
  metrics_shorten(self->metrics, self->early_end);
  log_line("stopping early, at step %" PRId64 ": %s has not improved since step %" PRId64,
           self->early_end, rule->metric, self->patience.best_step);
  return true;
}

bool journal_checkpoint(journal *self, json_t *states, char **metadata, status *error) {
  *metadata = NULL;
  json_t *lines = self->metrics ? metrics_checkpoint(self->metrics, error) : NULL;
  if (self->metrics && !lines) return false;
  json_t *progress = lines ? json_pack("{sI so so sI}", "evaluated", (json_int_t)self->evaluated,
                                       "metrics", lines, "patience", patience_save(&self->patience),
                                       "early_end", (json_int_t)self->early_end)
                           : json_object();
  if (self->keep_best) json_object_set(progress, "best", self->best);
  if (self->drained_at) json_object_set_new(progress, "drained_at", json_integer(self->drained_at));
  if (states) json_object_set(progress, "states", states);
  *metadata = json_dumps(progress, JSON_COMPACT);
  json_decref(progress);
  return true;
}
