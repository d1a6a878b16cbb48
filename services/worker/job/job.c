#include "services/worker/job/job.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/update/update.h"
#include "services/base/address.h"
#include "services/base/memory.h"
#include "services/worker/job/job_document.h"
#include "services/worker/job/job_hints.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/job/job_model.h"
#include "services/worker/job/job_pipeline.h"
#include "services/worker/job/job_sources.h"
#include "services/worker/job/job_tasks.h"
#include "services/worker/job/job_torch.h"
#include "services/worker/job/job_tuning.h"

enum {
  DEFAULT_LAG = 1,
  MAX_LAG = 65536,
  MAX_STEPS = 1000000000,
  MAX_NAME_BYTES = 256,
};

static bool is_given(const job *self, const char *name) {
  return keys_lookup(self->document, name) != NULL;
}

static bool require_out(const job *self, status *error) {
  return (self->out && *self->out) ||
         status_fail(error, STATUS_INVALID, "the job needs 'out', the folder for its results");
}

static bool settle_name(job *self, status *error) {
  if (!self->name) {
    char *path = memory_string(self->out);
    json_t *name = json_string(basename(path));
    free(path);
    if (json_object_set_new(self->document, "name", name)) abort();
    self->name = json_string_value(name);
    self->name_is_default = true;
  }
  if (*self->name && strlen(self->name) <= MAX_NAME_BYTES) return true;
  return status_fail(error, STATUS_INVALID, "name must have 1 to %d bytes", MAX_NAME_BYTES);
}

static bool settle_lag(job *self, const json_t *lag, status *error) {
  if (json_is_string(lag) && !strcmp(json_string_value(lag), "step")) {
    self->lag = JOB_LAG_STEP;
    return true;
  }
  self->lag = lag ? json_integer_value(lag) : DEFAULT_LAG;
  // The first stage predicts ceil((stages - 1 + lag) / step_every) steps ahead, or one more.
  int64_t most = MINIMUM((UPDATE_MAX_AHEAD - 1) * self->step_every - (self->stages - 1), MAX_LAG);
  if (!lag || (json_is_integer(lag) && self->lag >= 0 && self->lag <= most)) return true;
  return status_fail(error, STATUS_INVALID,
                     "pipeline.lag must be 'step' or a whole number in [0, %" PRId64 "]", most);
}

// Makes *tree a mapping that the document owns, with a type and without nulls.
static bool settle_tree(job *self, const char *name, const char *default_type, json_t **tree,
                        status *error) {
  if (*tree && !json_is_object(*tree)) {
    return status_fail(error, STATUS_INVALID, "%s must be a mapping of keys, such as {type: %s}",
                       name, default_type);
  }
  json_t *settled = json_pack("{ss}", "type", default_type);
  const char *part;
  json_t *value;
  json_object_foreach(*tree, part, value) {
    if (!json_is_null(value)) json_object_set_nocheck(settled, part, value);
  }
  if (json_object_set_new(self->document, name, settled)) abort();
  *tree = settled;
  return true;
}

static bool check_schedule_length(const job *self, status *error) {
  double total = json_number_value(json_object_get(self->lr_schedule, "total_steps"));
  double floor = json_number_value(json_object_get(self->lr_schedule, "floor"));
  if (!update_schedule_has_end(self->lr_schedule) || (double)self->steps <= total || floor > 0)
    return true;
  return status_fail(error, STATUS_INVALID,
                     "steps is %" PRId64
                     ", but the rate is 0 after lr_schedule.total_steps, which is %.0f",
                     self->steps, total);
}

static bool fit_schedule(job *self, status *error) {
  if (self->schedule_fits_steps)
    json_object_set_new(self->lr_schedule, "total_steps", json_integer(self->steps));
  if (self->schedule_by_epoch)
    json_object_set_new(self->lr_schedule, "every",
                        json_integer(MAXIMUM(self->steps_per_epoch, 1)));
  update_settings settings = {self->optimizer, self->lr_schedule, self->gap_aware};
  layout no_tensors = {0};
  update_plan *plan = update_plan_create(&no_tensors, &settings, error);
  bool valid = plan != NULL;
  update_plan_destroy(plan);
  return valid;
}

static bool settle_optimizer(job *self, status *error) {
  if (!settle_tree(self, "optimizer", "adamw", &self->optimizer, error) ||
      !settle_tree(self, "lr_schedule", "constant", &self->lr_schedule, error)) {
    return false;
  }
  if (is_given(self, "optimizer.groups")) {
    return status_fail(error, STATUS_INVALID,
                       "a job cannot have optimizer.groups: its stages choose their own");
  }
  const char *every = json_string_value(json_object_get(self->lr_schedule, "every"));
  self->schedule_by_epoch = every && !strcmp(every, "epoch");
  self->schedule_fits_steps =
      update_schedule_has_end(self->lr_schedule) && !is_given(self, "lr_schedule.total_steps");
  return fit_schedule(self, error) && (self->epochs || check_schedule_length(self, error));
}

bool job_fit_epochs(job *self, int64_t epoch_batches, status *error) {
  int64_t step_batches = self->step_every * self->replicas;
  self->steps_per_epoch = (epoch_batches + step_batches - 1) / step_batches;
  if (!self->epochs && !self->schedule_by_epoch) return true;
  if (!epoch_batches) {
    return status_fail(error, STATUS_INVALID,
                       "this data is sampled without end, so it has no epochs: give %s",
                       self->epochs ? "`steps`" : "lr_schedule.every in steps");
  }
  if (self->epochs && !is_given(self, "eval_every")) self->eval_every = self->steps_per_epoch;
  if (self->epochs && self->steps_per_epoch <= self->steps / self->epochs)
    self->steps = self->epochs * self->steps_per_epoch;
  return fit_schedule(self, error) && check_schedule_length(self, error);
}

static bool has_evaluations(const job *self) {
  return self->eval_every || (self->epochs && !is_given(self, "eval_every"));
}

static bool check_retention(const job *self, status *error) {
  return !self->keep_best || has_evaluations(self) ||
         status_fail(error, STATUS_INVALID,
                     "keep_best goes by val_loss, so it needs eval_every, such as eval_every=100");
}

static bool check_placement(const job *self, status *error) {
  bool is_valid = (int64_t)json_array_size(self->placement) == self->stages;
  for (size_t i = 0; is_valid && i < (size_t)self->stages; i++) {
    const json_t *number = json_array_get(self->placement, i);
    is_valid = json_is_integer(number) && json_integer_value(number) >= 0 &&
               json_integer_value(number) < JOB_MAX_STAGES;
  }
  return !self->placement || is_valid ||
         status_fail(error, STATUS_INVALID,
                     "pipeline.placement must list a device in [0, %d) for each of the %" PRId64
                     " stages",
                     JOB_MAX_STAGES, self->stages);
}

static bool settle_size(job *self, status *error) {
  if (!check_placement(self, error)) return false;
  if (self->epochs && !is_given(self, "steps")) self->steps = MAX_STEPS;
  return job_ranks(self) <= JOB_MAX_RANKS ||
         status_fail(error, STATUS_INVALID,
                     "pipeline.stages times pipeline.replicas may be at most %d", JOB_MAX_RANKS);
}

static bool check_patience(const job *self, status *error) {
  if (is_given(self, "early_stopping.metric") && !is_given(self, "early_stopping.patience"))
    return status_fail(error, STATUS_INVALID, "early_stopping needs its `patience`");
  return !self->early_stopping.evaluations || has_evaluations(self) ||
         status_fail(error, STATUS_INVALID, "early_stopping needs evaluations: give eval_every");
}

static bool add_service(job *self, const json_t *value, status *error) {
  const char *text = json_string_value(value);
  address_parts parts;
  if (!text || !address_split(text, &parts) || parts.port == 0) {
    return status_fail(error, STATUS_INVALID,
                       "services must be a list of HOST:PORT, such as [127.0.0.1:7070]%s%s",
                       text ? ", not " : "", text ? text : "");
  }
  memory_append(self->services, self->service_count) = text;
  return true;
}

static bool settle_services(job *self, const json_t *services, status *error) {
  if (services && !json_is_array(services)) return add_service(self, services, error);
  for (size_t i = 0; i < json_array_size(services); i++) {
    if (!add_service(self, json_array_get(services, i), error)) return false;
  }
  return true;
}

static bool settle_served(job *self, status *error) {
  if (self->task_tree) {
    return status_fail(error, STATUS_INVALID,
                       "a job with `tasks` cannot be served: serve one task's model alone");
  }
  if (!is_given(self, "step_every")) self->step_every = 1;
  if (self->replicas > 1 || self->gap_aware) {
    return status_fail(error, STATUS_INVALID, "a served module has no pipeline.%s",
                       self->gap_aware ? "gap_aware" : "replicas");
  }
  if (!is_given(self, "pipeline.stages")) self->stages = 1;
  if (!self->torch.task) {
    return job_torch_refuse_keys(self, error) && job_find_model(self, error) &&
           job_settle_model(self, error);
  }
  return job_torch_settle(self, error) &&
         (self->stages == 1 ||
          status_fail(error, STATUS_INVALID, "a PyTorch module is served whole, in one stage"));
}

static bool settle_workload(job *self, status *error) {
  if (self->is_served) return settle_served(self, error);
  if (is_given(self, "bucketing") && !is_given(self, "bucketing.tokens"))
    return status_fail(error, STATUS_INVALID, "bucketing needs its `tokens`");
  if (!job_tasks_settle(self, error)) return false;
  if (self->torch.task) return job_torch_settle(self, error);
  bool has_tasks = self->tasks.count > 0;  // each has data of its own
  return job_torch_refuse_keys(self, error) && (has_tasks || job_require_text(self, error)) &&
         job_find_model(self, error) && job_settle_model(self, error) &&
         (has_tasks || job_choose_tokens(self, error));
}

static bool settle(job_settings *settings, status *error) {
  job *self = &settings->job;
  if (!job_refuse_foreign_keys(self->document, error)) return false;
  job_default_fine_tuning(self->document);
  if (!keys_read(job_keys, self->document, "", settings, error)) return false;
  return require_out(self, error) && settle_name(self, error) && settle_workload(self, error) &&
         settle_size(self, error) && check_retention(self, error) &&
         settle_lag(self, settings->lag, error) && settle_optimizer(self, error) &&
         job_settle_pipeline(self, error) && check_patience(self, error) &&
         settle_services(self, settings->services, error) && job_tasks_derive(self, error);
}

static bool read_document(json_t *document, bool is_served, job *result, status *error) {
  job_settings settings = {.job = {.is_served = is_served, .document = document}};
  bool ok = settings.job.document && settle(&settings, error);
  *result = settings.job;
  if (!ok) job_clear(result);
  return ok;
}

bool job_read(const char *path, char *const *overrides, size_t override_count, job *result,
              status *error) {
  json_t *document = job_document_read(path, overrides, override_count, error);
  return read_document(document, false, result, error);
}

bool job_read_served(const char *path, char *const *overrides, size_t override_count, job *result,
                     status *error) {
  json_t *document = job_document_read(path, overrides, override_count, error);
  return read_document(document, true, result, error);
}

rank_name job_rank_name(const job *self, int rank) {
  rank_name name;
  if (self->tasks.count) {
    snprintf(name.text, sizeof name.text, "rank %d", rank);
    return name;
  }
  int length = snprintf(name.text, sizeof name.text, "stage %d", rank % (int)self->stages);
  if (self->replicas > 1) {
    snprintf(name.text + length, sizeof name.text - (size_t)length, " of replica %d",
             rank / (int)self->stages);
  }
  return name;
}

void job_clear(job *self) {
  job_tasks_clear(self);
  free((void *)self->services);
  free(self->fetched);
  json_decref(self->document);
  *self = (job){0};
}
