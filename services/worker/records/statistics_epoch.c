#include "services/worker/records/statistics_epoch.h"

#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/records/metrics.h"

typedef enum summary { SUM, WHOLE_SUM, MEAN, MEAN_BY_COUNT } summary;

static const struct {
  const char *name;
  summary how;
} fields[] = {{"loss", MEAN_BY_COUNT}, {"count", SUM},        {"lr", MEAN},
              {"grad_norm", MEAN},     {"gap", MEAN},         {"staleness", MEAN},
              {"busy_seconds", SUM},   {"idle_seconds", SUM}, {"skipped", WHOLE_SUM}};

// Of the whole model, or of one stage. Nulls have no weight.
typedef struct totals {
  struct {
    bool is_present;
    double sum, weight;
  } of[ARRAY_LENGTH(fields)];
} totals;

typedef struct epoch {
  int64_t first_step;
  totals whole;
  totals *stages;
  size_t stage_count;
} epoch;

static void add_figures(totals *self, const json_t *figures) {
  for (size_t i = 0; i < ARRAY_LENGTH(fields); i++) {
    const json_t *value = json_object_get(figures, fields[i].name);
    self->of[i].is_present |= value != NULL;
    if (!json_is_number(value)) continue;
    double weight =
        fields[i].how == MEAN_BY_COUNT ? json_number_value(json_object_get(figures, "count")) : 1;
    self->of[i].sum += weight * json_number_value(value);
    self->of[i].weight += weight;
  }
}

static bool add_line(void *context, const json_t *line) {
  epoch *self = context;
  if (!line) return true;
  if (step_file_step(line) < self->first_step) return false;
  add_figures(&self->whole, line);
  const json_t *stages = json_object_get(line, "stages");
  for (size_t i = 0; i < json_array_size(stages); i++) {
    if (i == self->stage_count) memory_append(self->stages, self->stage_count) = (totals){0};
    add_figures(&self->stages[i], json_array_get(stages, i));
  }
  return true;
}

// Adds to `figures`, and returns it.
static json_t *describe(const totals *self, json_t *figures) {
  for (size_t i = 0; i < ARRAY_LENGTH(fields); i++) {
    if (!self->of[i].is_present) continue;
    double sum = self->of[i].sum;
    json_t *value = fields[i].how == WHOLE_SUM ? json_integer((json_int_t)sum)
                    : fields[i].how == SUM     ? metrics_number(sum)
                                               : metrics_number(sum / self->of[i].weight);
    json_object_set_new(figures, fields[i].name, value);
  }
  return figures;
}

json_t *statistics_sum_epoch(const step_file *steps, int64_t last_step, int64_t length,
                             status *error) {
  epoch self = {.first_step = last_step - length + 1};
  json_t *line = NULL;
  if (step_file_read_back(steps, add_line, &self, error)) {
    line = describe(&self.whole, json_pack("{sIsI}", "step", (json_int_t)last_step, "epoch",
                                           (json_int_t)(last_step / length)));
    json_t *stages = json_array();
    for (size_t i = 0; i < self.stage_count; i++)
      json_array_append_new(stages, describe(&self.stages[i], json_object()));
    json_object_set_new(line, "stages", stages);
  }
  free(self.stages);
  return line;
}
