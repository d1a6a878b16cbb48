#include "services/worker/recovery/recut.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/recovery/creation.h"
#include "services/worker/recovery/regroup.h"

typedef struct recut {
  team *team;
  const json_t *identity;
  bool has_begun;
  char *copy_name;
  stored_job own, copy;
} recut;

// Of any of its components, or NULL.
static json_t *origin_of(const stored_job *stored) {
  for (size_t i = 0; i < stored->all.count; i++) {
    if (stored->all.found[i])
      return survey_parse_metadata(stored->all.found[i]->definition->metadata);
  }
  return NULL;
}

static bool is_untrained(const stored_job *stored) {
  for (size_t i = 0; i < stored->all.count; i++) {
    if (stored->all.found[i] && !creation_is_unused(stored->all.found[i])) return false;
  }
  return true;
}

// Takes the stored job's precision too.
static bool check_resumable(const recut *self, const stored_job *stored, status *error) {
  json_t *origin = origin_of(stored);
  bool ok = creation_check_origin(self->team, origin, self->identity, "the stored run", error);
  json_decref(origin);
  return ok;
}

static bool has_other_pipeline(const recut *self) {
  json_t *origin = origin_of(&self->own);
  bool differs = origin && !creation_has_pipeline(self->team, origin, self->identity);
  json_decref(origin);
  return differs;
}

// Into the job of this name, whose components must be gone. The origin says at which commit the
// copy is whole.
static bool copy_job(const recut *self, stored_job *source, const char *name, status *error) {
  const team *own = self->team;
  job renamed = *own->job;
  renamed.name = name;
  team target;
  team_init(&target, &renamed, own->work, own->rank, own->credentials, own->crew);
  target.precision = own->precision;
  team_choose_lag(&target, own->has_gpu_lag);
  json_t *origin = creation_origin(&target, self->identity);
  json_object_set_new(origin, "whole_at", json_integer(stored_job_step(source)));
  bool ok = regroup_run(&target, source, origin, error);
  json_decref(origin);
  team_clear(&target);
  return ok;
}

// Whether the copy has all that there is. A replica may bring back one that the job has outrun.
static bool is_copy_whole(const recut *self) {
  json_t *origin = origin_of(&self->copy);
  int64_t step = stored_job_step(&self->copy);
  bool is_complete = origin && step == json_integer_value(json_object_get(origin, "whole_at"));
  json_decref(origin);
  return is_complete && stored_job_step(&self->own) <= step;
}

// Leaves a whole copy if the job is to be cut anew, and else none.
static bool make_copy(recut *self, status *error) {
  if (!stored_job_delete(self->team, &self->copy, error)) return false;
  stored_job_clear(&self->copy);
  if (!has_other_pipeline(self)) return true;
  if (!self->has_begun && is_untrained(&self->own))
    return stored_job_delete(self->team, &self->own, error);
  int64_t step = stored_job_step(&self->own);
  if (step < 0 || !check_resumable(self, &self->own, &(status){0})) return true;
  log_line("moving the commits up to step %" PRId64 " into the new pipeline's stages", step);
  return copy_job(self, &self->own, self->copy_name, error) &&
         stored_job_find(self->team, self->copy_name, &self->copy, error);
}

static bool take_over(recut *self, status *error) {
  return check_resumable(self, &self->copy, error) &&
         stored_job_delete(self->team, &self->own, error) &&
         copy_job(self, &self->copy, self->team->job->name, error) &&
         stored_job_delete(self->team, &self->copy, error);
}

bool recut_run(team *owner, const json_t *identity, bool has_begun, status *error) {
  recut self = {owner, identity, has_begun, memory_format("%s~recut", owner->job->name)};
  // The generations are read before a round that a replaced process fails, so it changes nothing.
  double unused;
  bool ok = stored_job_find(owner, owner->job->name, &self.own, error) &&
            stored_job_find(owner, self.copy_name, &self.copy, error) &&
            team_sum(owner, "recut", 0, NULL, 0, &unused, error) &&
            (is_copy_whole(&self) || make_copy(&self, error)) &&
            (!self.copy.all.count || take_over(&self, error));
  stored_job_clear(&self.copy);
  stored_job_clear(&self.own);
  free(self.copy_name);
  return ok;
}
