#include "services/worker/job/job.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/memory.h"
#include "services/worker/job/job_document.h"
#include "services/worker/job/job_hints.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/job/job_model.h"
#include "services/worker/job/job_optimizer.h"
#include "services/worker/job/job_pipeline.h"
#include "services/worker/job/job_sources.h"
#include "services/worker/job/job_tasks.h"
#include "services/worker/job/job_torch.h"
#include "services/worker/job/job_tuning.h"

enum { MAX_STEPS = 1000000000, MAX_NAME_BYTES = 256 };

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

bool job_fit_epochs(job *self, int64_t epoch_batches, status *error) {
  int64_t step_batches = self->step_every * self->replicas;
  self->steps_per_epoch = (epoch_batches + step_batches - 1) / step_batches;
  if (!self->epochs && !self->schedule_by_epoch) return true;
  if (!epoch_batches) {
    return status_fail(error, STATUS_INVALID,
                       "this data is sampled without end, so it has no epochs: give %s",
                       self->epochs ? "`steps`" : "lr_schedule.every in steps");
  }
  if (self->epochs && !job_has_key(self, "eval_every")) self->eval_every = self->steps_per_epoch;
  if (self->epochs && self->steps_per_epoch <= self->steps / self->epochs)
    self->steps = self->epochs * self->steps_per_epoch;
  return job_refit_schedule(self, error);
}

static bool has_evaluations(const job *self) {
  return self->eval_every || (self->epochs && !job_has_key(self, "eval_every"));
}

static bool check_retention(const job *self, status *error) {
  return !self->keep_best || has_evaluations(self) ||
         status_fail(error, STATUS_INVALID,
                     "keep_best goes by val_loss, so it needs eval_every, such as eval_every=100");
}

static bool settle_size(job *self, status *error) {
  if (self->epochs && !job_has_key(self, "steps")) self->steps = MAX_STEPS;
  return job_ranks(self) <= JOB_MAX_RANKS ||
         status_fail(error, STATUS_INVALID,
                     "pipeline.stages times pipeline.replicas may be at most %d", JOB_MAX_RANKS);
}

static bool check_patience(const job *self, status *error) {
  if (job_has_key(self, "early_stopping.metric") && !job_has_key(self, "early_stopping.patience"))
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
  if (!job_has_key(self, "step_every")) self->step_every = 1;
  if (self->replicas > 1 || self->gap_aware) {
    return status_fail(error, STATUS_INVALID, "a served module has no pipeline.%s",
                       self->gap_aware ? "gap_aware" : "replicas");
  }
  if (!job_has_key(self, "pipeline.stages")) self->stages = 1;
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
  if (job_has_key(self, "bucketing") && !job_has_key(self, "bucketing.tokens"))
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
         job_settle_optimizer(self, error) && job_settle_pipeline(self, settings->lag, error) &&
         check_patience(self, error) && settle_services(self, settings->services, error) &&
         job_tasks_derive(self, error);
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
