#include <inttypes.h>
#include <stdio.h>

#include "services/base/log.h"
#include "services/cli/fit.h"
#include "services/cli/given_job.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/native/native.h"
#include "services/worker/plan/profilers.h"
#include "services/worker/plan/sheet.h"

typedef struct planning {
  int64_t devices;
  bool estimate;
  given_job job;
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
static bool check_job(planning *self, status *error) {
  if (self->job.plan.tasks.count) {
    return status_fail(error, STATUS_INVALID,
                       "a job with `tasks` has no pipeline to plan: each task names its rank");
  }
  if (self->job.plan.torch.task && self->job.plan.bucketing.tokens) {
    return status_fail(error, STATUS_INVALID,
                       "a task's layers are timed on one micro-batch: plan with bucketing=null and "
                       "a typical micro_batch");
  }
  if (!self->job.plan.torch.task) {
    workload *native = native_open(&self->job.plan, self->job.new_text, error);
    if (!native) return false;
    native->table->destroy(native);
  }
  return self->devices <= self->job.plan.stages ||
         status_fail(error, STATUS_INVALID,
                     "--devices is %" PRId64 ", but pipeline.stages is only %" PRId64,
                     self->devices, self->job.plan.stages);
}

static bool profile_task(planning *self, status *error) {
  json_t *words = self->job.path ? json_pack("[s]", self->job.path) : json_array();
  for (size_t i = 0; i < self->job.settings.count; i++)
    json_array_append_new(words, json_string(self->job.settings.words[i]));
  bool ok = profile_torch(&self->model, words, error);
  json_decref(words);
  return ok;
}

static bool take_profile(planning *self, status *error) {
  if (!fit_begin(&self->job.plan, &self->model, &self->room, error)) return false;
  if (self->job.plan.torch.task) return profile_task(self, error);
  if (!profile_native(&self->model, error)) return false;
  if (self->estimate || profile_time_native(&self->model, error)) return true;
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
  if (!needs_check(model->job, &needs, &self->room, &misfit)) {
    char *shown = log_escape(misfit.message);
    printf("\nIt does not fit on this machine: %s\n", shown);
    free(shown);
  }
  return true;
}

static outcome run_plan(const arguments *given, status *error) {
  planning self = {0};
  outcome result = OUTCOME_WRONG_USAGE;
  if (keys_read(plan_options, given->options, "--", &self, error) &&
      given_job_read(given, &self.job, error) && check_job(&self, error))
    result = take_profile(&self, error) && print_plan(&self, error) ? OUTCOME_DONE : OUTCOME_FAILED;
  profile_clear(&self.model);
  given_job_clear(&self.job);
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
