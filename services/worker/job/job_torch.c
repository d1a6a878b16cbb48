#include "services/worker/job/job_torch.h"

#include <inttypes.h>
#include <string.h>

#include "services/worker/job/job_keys.h"

static bool starts_with(const char *text, const char *start) {
  return !strncmp(text, start, strlen(start));
}

bool job_torch_ignores(const char *name) {
  if (!strcmp(name, "model.task") || !strcmp(name, "model.args")) return false;
  return starts_with(name, "model.") || starts_with(name, "data.") || starts_with(name, "lora.") ||
         !strcmp(name, "pipeline.layers") || !strcmp(name, "gpu_memory_gib");
}

static bool refuse_native_keys(const job *self, status *error) {
  for (const key *entry = job_keys; entry->name; entry++) {
    if (!job_torch_ignores(entry->name) || !job_has_key(self, entry->name)) continue;
    return status_fail(error, STATUS_INVALID,
                       "%s is for native models; a model.task gets its settings from model.args",
                       entry->name);
  }
  return true;
}

static bool settle_cuts(job *self, status *error) {
  json_t *cuts = self->torch.cuts;
  if (!cuts) return true;
  size_t count = json_array_size(cuts);
  bool are_names = json_is_array(cuts) && count < JOB_MAX_STAGES;
  for (size_t i = 0; are_names && i < count; i++) {
    const json_t *cut = json_array_get(cuts, i);
    are_names = json_is_string(cut) || json_is_integer(cut);
    // The layers of an nn.Sequential have numbers for names.
    if (json_is_integer(cut))
      json_array_set_new(cuts, i, json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(cut)));
  }
  if (!are_names) {
    return status_fail(
        error, STATUS_INVALID,
        "pipeline.cuts must be a list of at most %d layers, such as [encoder.layer.6]",
        JOB_MAX_STAGES - 1);
  }
  if (!job_has_key(self, "pipeline.stages")) self->stages = (int64_t)count + 1;
  return self->stages == (int64_t)count + 1 ||
         status_fail(error, STATUS_INVALID,
                     "pipeline.cuts makes %zu stages, but pipeline.stages is %" PRId64, count + 1,
                     self->stages);
}

bool job_torch_settle(job *self, status *error) {
  const char *colon = strrchr(self->torch.task, ':');
  if (!colon || colon == self->torch.task || !colon[1]) {
    return status_fail(error, STATUS_INVALID,
                       "model.task must be FILE.py:FUNCTION or MODULE:FUNCTION, not '%s'",
                       self->torch.task);
  }
  if (self->torch.args && !json_is_object(self->torch.args)) {
    return status_fail(error, STATUS_INVALID, "model.args must be a mapping of keys");
  }
  self->length = 1;  // speeds count examples
  // A task's metric is one of all its held-out examples.
  if (!job_has_key(self, "eval_batches")) self->eval_batches = INT32_MAX;
  return refuse_native_keys(self, error) && settle_cuts(self, error);
}

bool job_torch_refuse_keys(const job *self, status *error) {
  const char *name = self->torch.args ? "model.args" : "pipeline.cuts";
  return !(self->torch.args || self->torch.cuts) ||
         status_fail(error, STATUS_INVALID, "%s is for a job with a model.task", name);
}
