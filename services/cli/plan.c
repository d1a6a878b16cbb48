#include <inttypes.h>
#include <stdio.h>

#include "services/base/log.h"
#include "services/base/pool.h"
#include "services/cli/arguments.h"
#include "services/cli/demo.h"
#include "services/cli/forecast.h"
#include "services/worker/job_keys.h"
#include "services/worker/native.h"
#include "services/worker/plan/profilers.h"
#include "services/worker/plan/sheet.h"

typedef struct planning {
  int64_t devices;
  bool estimate;
  const char *path;
  overrides settings;
  job plan;
  profile model;
  machine_room room;
} planning;

static const key plan_options[] = {
    {"devices", KEY_INTEGER, offsetof(planning, devices), "0", "[0, 64]",
     .help = "To place the stages on. By default the job's, or this machine's GPUs or processors."},
    {"estimate", KEY_FLAG, offsetof(planning, estimate),
     .help = "For a native model: goes by counts of operations, and runs no layer."},
    {NULL},
};

// Opening the data settles the sequences' length and the number of steps.
static bool read_job(planning *self, status *error) {
  buffer *built_in_text = NULL;
  bool ok = (self->path || demo_complete(&self->settings, &built_in_text, error)) &&
            job_read(self->path, self->settings.words, self->settings.count, &self->plan, error);
  if (ok && self->plan.tasks.count) {
    ok = status_fail(error, STATUS_INVALID,
                     "a job with `tasks` has no pipeline to plan: each task names its rank");
  }
  if (ok && self->plan.torch.task && self->plan.bucketing.tokens) {
    ok = status_fail(error, STATUS_INVALID,
                     "a task's layers are timed on one micro-batch: plan with bucketing=null and "
                     "a typical micro_batch");
  }
  if (ok && !self->plan.torch.task) {
    workload *native = native_open(&self->plan, built_in_text, error);
    ok = native != NULL;
    if (ok) native->table->destroy(native);
  }
  buffer_release(built_in_text);
  return ok && (self->devices <= self->plan.stages ||
                status_fail(error, STATUS_INVALID,
                            "--devices is %" PRId64 ", but pipeline.stages is only %" PRId64,
                            self->devices, self->plan.stages));
}

static bool profile_task(planning *self, int threads, status *error) {
  json_t *words = self->path ? json_pack("[s]", self->path) : json_array();
  for (size_t i = 0; i < self->settings.count; i++)
    json_array_append_new(words, json_string(self->settings.words[i]));
  bool ok = profile_torch(&self->model, words, threads, error);
  json_decref(words);
  return ok;
}

static bool take_profile(planning *self, status *error) {
  if (!forecast_begin(&self->plan, &self->model, &self->room, error)) return false;
  int64_t sharers = forecast_devices(&self->model, &self->room) * self->plan.replicas;
  int threads =
      (int)(self->plan.threads ? self->plan.threads : MAXIMUM(pool_processors() / sharers, 1));
  if (self->plan.torch.task) return profile_task(self, threads, error);
  if (!profile_native(&self->model, error)) return false;
  if (self->estimate || profile_time_native(&self->model, threads, error)) return true;
  return status_wrap(error, "cannot time the layers here, which --estimate leaves out");
}

static bool print_plan(planning *self, status *error) {
  const profile *model = &self->model;
  int devices = self->devices ? (int)self->devices : model->present.devices;
  job_needs needs;
  if (!sheet_print(stdout, model, devices, &self->room, error) ||
      !needs_reckon(model, &model->present, &needs, error)) {
    return false;
  }
  status misfit;
  if (!needs_check(model, &needs, &self->room, &misfit)) {
    char *shown = log_escape(misfit.message);
    printf("\nIt does not fit on this machine: %s\n", shown);
    free(shown);
  }
  return true;
}

static outcome run_plan(const arguments *given, status *error) {
  job_words words = arguments_job_words(given);
  planning self = {.path = words.path};
  for (size_t i = 0; i < words.override_count; i++)
    overrides_add(&self.settings, "%s", words.overrides[i]);
  outcome result = OUTCOME_WRONG_USAGE;
  if (keys_read(plan_options, given->options, "--", &self, error) && read_job(&self, error))
    result = take_profile(&self, error) && print_plan(&self, error) ? OUTCOME_DONE : OUTCOME_FAILED;
  profile_clear(&self.model);
  job_clear(&self.plan);
  overrides_clear(&self.settings);
  return result;
}

static const command_example examples[] = {
    {"What a job needs, and better cuts if there are any", "job.yaml"},
    {"Four stages on two devices, without running a layer",
     "job.yaml pipeline.stages=4 --devices 2 --estimate"},
    {NULL},
};

const command plan_command = {
    .name = "plan",
    .usage = "[JOB.yaml] [key=value ...] [OPTION ...]",
    .summary = "shows a job's stages, timeline and needs, and finds better cuts",
    .details =
        "Times the model's layers on this machine, and prints each device's stages and timeline, "
        "the traffic, and the GPU memory, RAM and disk that the job needs. If other cuts, or "
        "several stages on one device, would be faster, it prints the keys for them. It trains "
        "nothing.",
    .options = plan_options,
    .settings = job_keys,
    .examples = examples,
    .run = run_plan,
};
