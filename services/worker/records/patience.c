#include "services/worker/records/patience.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/records/metrics.h"

static bool is_lower_better(const patience_rule *rule) {
  static const char *const costs[] = {"loss", "perplexity", "error", "mse"};
  for (size_t i = 0; rule->mode == PATIENCE_AUTO && i < ARRAY_LENGTH(costs); i++) {
    if (strstr(rule->metric, costs[i])) return true;
  }
  return rule->mode == PATIENCE_MIN;
}

static bool refuse(const patience_rule *rule, const json_t *figures, status *error) {
  memory_text list;
  FILE *stream = memory_text_open(&list);
  const char *name;
  json_t *value;
  json_object_foreach((json_t *)figures, name, value) {
    fprintf(stream, "%s" METRICS_HELD_OUT "%s", ftell(stream) ? ", " : "", name);
  }
  char *names = memory_text_close(&list);
  status_set(error, STATUS_INVALID, "early_stopping.metric is '%s', but an evaluation gives %s",
             rule->metric, *names ? names : "nothing, as there is no held-out data");
  free(names);
  return false;
}

bool patience_count(patience_tally *self, const patience_rule *rule, int64_t step,
                    const json_t *figures, status *error) {
  size_t prefix = strlen(METRICS_HELD_OUT);
  const json_t *figure = strncmp(rule->metric, METRICS_HELD_OUT, prefix)
                             ? NULL
                             : json_object_get(figures, rule->metric + prefix);
  if (!figure) return refuse(rule, figures, error);
  double value = json_number_value(figure);
  double gain = is_lower_better(rule) ? self->best - value : value - self->best;
  if (json_is_number(figure) && (!self->best_step || gain > rule->min_delta)) {
    *self = (patience_tally){.best_step = step, .best = value};
  } else {
    self->misses++;
  }
  return true;
}

json_t *patience_save(const patience_tally *self) {
  return json_pack("{sI sf sI}", "best_step", (json_int_t)self->best_step, "best", self->best,
                   "misses", (json_int_t)self->misses);
}

patience_tally patience_restore(const json_t *saved) {
  return (patience_tally){.best_step = json_integer_value(json_object_get(saved, "best_step")),
                          .best = json_number_value(json_object_get(saved, "best")),
                          .misses = json_integer_value(json_object_get(saved, "misses"))};
}
