#include "services/worker/plan/sheet.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/log.h"
#include "services/base/units.h"
#include "services/worker/plan/outlook.h"

enum { TIMELINE_CELLS = 72 };
static const double LEAST_GAIN = 1.03;  // less than this is the measurement's noise

static void print_stages(FILE *stream, const outlook *self) {
  fprintf(stream,
          "DEVICE  STAGE  PARAMETERS  FORWARD_MS  BACKWARD_MS  GPU_MEMORY       RAM  LAYERS\n");
  for (int number = 0; number < self->chosen.devices; number++) {
    for (int stage = 0; stage < self->chosen.stages; stage++) {
      if (self->chosen.device_of[stage] != number) continue;
      const stage_needs *needs = &self->needs.stages[stage];
      size_t first = self->chosen.first_layers[stage];
      size_t last = self->chosen.first_layers[stage + 1] - 1;
      char *from = log_escape(self->model->layers[first].name);
      char *to = log_escape(self->model->layers[last].name);
      fprintf(stream, "%6d  %5d  %10s  %10.2f  %11.2f  %10s  %8s  %s%s%s\n", number, stage,
              units_count(needs->parameters).text, 1e3 * self->stages[stage].forward_seconds,
              1e3 * self->stages[stage].backward_seconds, units_bytes(needs->gpu).text,
              units_bytes(needs->ram).text, from, last > first ? " to " : "",
              last > first ? to : "");
      free(from);
      free(to);
    }
  }
}

// Each cell shows what runs at its middle.
static void print_timeline(FILE *stream, const outlook *self) {
  const timeline *run = &self->run;
  double cell_seconds = (run->until - run->from) / TIMELINE_CELLS;
  fprintf(stream, "\nDEVICE  BUSY  TIMELINE of %.3g s: F forward, b backward, . idle\n",
          run->until - run->from);
  for (int number = 0; number < self->chosen.devices; number++) {
    char cells[TIMELINE_CELLS];
    memset(cells, '.', sizeof cells);
    for (const timeline_event *each = run->events; each < run->events + run->count; each++) {
      if (self->chosen.device_of[each->stage] != number) continue;
      long cell = lround(fmax((each->start - run->from) / cell_seconds, 0));
      long end = lround(fmin((each->end - run->from) / cell_seconds, TIMELINE_CELLS));
      for (; cell < end; cell++) cells[cell] = each->action.kind == ACTION_FORWARD ? 'F' : 'b';
    }
    fprintf(stream, "%6d  %3.0f%%  %.*s\n", number,
            100 * timeline_busy(run, &self->problem, number), TIMELINE_CELLS, cells);
  }
}

static void print_totals(FILE *stream, const outlook *self) {
  const job *settings = self->model->job;
  const job_needs *needs = &self->needs;
  double seconds = outlook_step_seconds(self);
  double amount = (double)(settings->replicas * settings->step_every * settings->micro_batch *
                           settings->length);
  fprintf(stream, "\nspeed    %.3g s a step, %.0f %s/s", seconds, amount / seconds,
          settings->torch.task ? "examples" : "tokens");
  if (!settings->epochs || settings->steps_per_epoch) {
    fprintf(stream, ", %.1f minutes for %" PRId64 " steps", seconds * (double)settings->steps / 60,
            settings->steps);
  }
  fprintf(stream,
          "\ntraffic  in a step, %s between stages (%s between devices), %s with services\n",
          units_bytes(needs->link_traffic).text, units_bytes(needs->crossing_traffic).text,
          units_bytes(needs->service_traffic).text);
  fprintf(stream, "RAM      %s for workers, %s for services (%s of state, twice during a commit)\n",
          units_bytes(needs->workers_ram).text, units_bytes(needs->services_ram).text,
          units_bytes(needs->state).text);
  fprintf(stream, "disk     %s for commits, %s for the model\n", units_bytes(needs->store).text,
          units_bytes(needs->model).text);
  if (self->model->choice.gpu >= 0) return;
  for (int stage = 0; stage < self->chosen.stages; stage++)
    fprintf(stream, "%s%d", stage ? ", " : "threads  ", self->threads[stage]);
  fprintf(stream, "\n");
}

static void print_sheet(FILE *stream, const outlook *self) {
  print_stages(stream, self);
  print_timeline(stream, self);
  print_totals(stream, self);
}

// As overrides, in quotes for a shell.
static void print_keys(FILE *stream, const profile *model, const placement *chosen) {
  bool has_names = model->job->torch.task;
  json_t *cuts = json_array();
  json_t *devices = json_array();
  for (int stage = 0; stage < chosen->stages; stage++) {
    const size_t *first = &chosen->first_layers[stage];
    if (!has_names) json_array_append_new(cuts, json_integer((json_int_t)(first[1] - first[0])));
    if (has_names && stage) json_array_append_new(cuts, json_string(model->layers[*first].name));
    json_array_append_new(devices, json_integer(chosen->device_of[stage]));
  }
  char *texts[] = {json_dumps(cuts, JSON_COMPACT | JSON_ENSURE_ASCII),
                   json_dumps(devices, JSON_COMPACT)};
  fprintf(stream, "  'pipeline.%s=", has_names ? "cuts" : "layers");
  for (const char *letter = texts[0]; *letter; letter++)
    fprintf(stream, *letter == '\'' ? "\\u0027" : "%c", *letter);
  fprintf(stream, "' 'pipeline.placement=%s'\n", texts[1]);
  free(texts[0]);
  free(texts[1]);
  json_decref(cuts);
  json_decref(devices);
}

static void print_advice(FILE *stream, const outlook *present, const outlook *best,
                         const machine_room *room) {
  double gain = outlook_step_seconds(present) / outlook_step_seconds(best);
  bool makes_room =
      outlook_fullest_gpu(present) > room->gpu && outlook_fullest_gpu(best) <= room->gpu;
  if (gain < LEAST_GAIN && !makes_room && best->chosen.devices == present->chosen.devices) {
    fprintf(stream, "\nNo other cuts or placement were found to be faster.\n");
    return;
  }
  fprintf(stream, "\nOn %d device%s, these keys give %.2f times that speed:\n",
          best->chosen.devices, best->chosen.devices > 1 ? "s" : "", gain);
  print_keys(stream, best->model, &best->chosen);
  fprintf(stream, "\n");
  print_sheet(stream, best);
}

bool sheet_print(FILE *stream, const profile *model, int devices, const machine_room *room,
                 status *error) {
  outlook present = outlook_of_job(model);
  outlook best = outlook_of_best(model, devices, room);
  double parameter_seconds;
  bool ok = profile_time_step(model, &parameter_seconds, error) &&
            outlook_work_out(&present, parameter_seconds, error) &&
            outlook_work_out(&best, parameter_seconds, error);
  if (ok) {
    fprintf(stream, "%s trainable parameters in %s on %s; times are %s\n\n",
            units_count((double)model_partition_elements(&present.partition)).text,
            dtype_name(model->choice.precision), model->choice.gpu < 0 ? "CPUs" : "GPUs",
            model->is_measured ? "measured here" : "estimated");
    print_sheet(stream, &present);
    print_advice(stream, &present, &best, room);
  }
  outlook_clear(&present);
  outlook_clear(&best);
  return ok;
}
