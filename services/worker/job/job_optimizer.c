#include "services/worker/job/job_optimizer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/update/update.h"
#include "services/base/memory.h"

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
                     ", but the rate is 0 after lr_schedule.total_steps, which is %.0f. Make "
                     "that longer; or, if the run has begun, start one with another `out` and "
                     "model.path=OUT/model",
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

bool job_settle_optimizer(job *self, status *error) {
  if (!settle_tree(self, "optimizer", "adamw", &self->optimizer, error) ||
      !settle_tree(self, "lr_schedule", "constant", &self->lr_schedule, error)) {
    return false;
  }
  if (job_has_key(self, "optimizer.groups")) {
    return status_fail(error, STATUS_INVALID,
                       "a job cannot have optimizer.groups: its stages choose their own");
  }
  const char *every = json_string_value(json_object_get(self->lr_schedule, "every"));
  self->schedule_by_epoch = every && !strcmp(every, "epoch");
  self->schedule_fits_steps =
      update_schedule_has_end(self->lr_schedule) && !job_has_key(self, "lr_schedule.total_steps");
  return fit_schedule(self, error) && (self->epochs || check_schedule_length(self, error));
}

bool job_refit_schedule(job *self, status *error) {
  return fit_schedule(self, error) && check_schedule_length(self, error);
}
