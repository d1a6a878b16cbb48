#include "services/worker/records/mix.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/records/metrics.h"

static void summarize(mix *self, const sampler *place) {
  const task_table *table = place->table;
  free(self->summary);
  memory_text summary;
  FILE *text = memory_text_open(&summary);
  for (size_t i = 0; i < table->count; i++) {
    double share = (double)place->turns[i] / (double)(place->step * table->ranks);
    fprintf(text, "%s %s %.0f%%", i ? "," : "tasks:", table->tasks[i].name, 100 * share);
    if (!isnan(self->losses[i])) fprintf(text, " loss %.4f", self->losses[i]);
  }
  self->summary = memory_text_close(&summary);
}

void mix_record(mix *self, const sampler *place, const double *losses) {
  const task_table *table = place->table;
  if (!self->figures) {
    *self = (mix){json_object(), .losses = memory_new(double, table->count)};
    for (size_t i = 0; i < table->count; i++) self->losses[i] = NAN;
  }
  json_object_clear(self->figures);
  for (int64_t rank = 0; rank < table->ranks; rank++) {
    char *label = memory_format("loss/%s", table->tasks[place->drawn[rank]].name);
    json_object_set_new(self->figures, label, metrics_number(losses[rank]));
    self->losses[place->drawn[rank]] = losses[rank];
    free(label);
  }
  summarize(self, place);
}

void mix_clear(mix *self) {
  json_decref(self->figures);
  free(self->summary);
  free(self->losses);
  *self = (mix){0};
}
