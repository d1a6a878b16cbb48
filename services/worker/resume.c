#include "services/worker/resume.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "services/base/memory.h"
#include "services/worker/commits.h"
#include "services/worker/creation.h"
#include "services/worker/metrics.h"

enum { NEW_RUN = -1 };

static json_t *parse_metadata(ProtobufCBinaryData bytes) {
  return bytes.len ? json_loadb((const char *)bytes.data, bytes.len, 0, NULL) : NULL;
}

// Checks that a component was made by this job, and takes its precision.
static bool check_origin(team *self, const part *each, const PbComponent *found,
                         const json_t *identity, status *error) {
  json_t *origin = parse_metadata(found->definition->metadata);
  const json_t *earlier = json_object_get(origin, "job");
  char *whose =
      memory_format("the run that made '%s' on %s", each->name, client_address(each->service));
  bool ok = earlier ? job_check_identity(identity, earlier, whose, error)
                    : status_fail(error, STATUS_EXISTS,
                                  "'%s' on %s is not a job's: choose another `name`", each->name,
                                  client_address(each->service));
  if (ok) self->precision = json_is_true(json_object_get(origin, "bf16")) ? DTYPE_BF16 : DTYPE_FP32;
  free(whose);
  json_decref(origin);
  return ok;
}

// Whether it is what a job's start left, and holds no training.
static bool is_unused(const PbComponent *found) {
  json_t *origin = parse_metadata(found->definition->metadata);
  bool is_jobs = json_object_get(origin, "job") != NULL;
  json_decref(origin);
  return is_jobs && found->version == 0 && found->n_commits == 1;
}

static bool refuse_incomplete(const team *self, const survey *all, status *error) {
  for (size_t i = 0; i < all->count; i++) {
    if (all->found[i]) continue;
    return status_fail(error, STATUS_CONFLICT, "the run cannot be resumed: no service has its '%s'",
                       self->parts[i].name);
  }
  return status_fail(error, STATUS_CONFLICT,
                     "the run cannot be resumed: its components share no commit");
}

static bool delete_leftovers(const team *self, const survey *all, status *error) {
  for (size_t i = 0; i < all->count; i++) {
    PbDeleteRequest message = PB_DELETE_REQUEST__INIT;
    message.component = self->parts[i].name;
    if (all->found[i] &&
        !team_call(self, self->parts[i].service, (client_request){&message}, NULL, error)) {
      return false;
    }
  }
  return true;
}

// Rank 0's choice of a commit, or NEW_RUN.
static bool decide(team *self, const survey *all, const json_t *identity, bool has_metrics,
                   int64_t *step, status *error) {
  bool has_trained = has_metrics;
  for (size_t i = 0; i < all->count; i++) has_trained |= all->found[i] && !is_unused(all->found[i]);
  *step = has_trained ? survey_newest_complete(all) : NEW_RUN;
  if (!has_trained) return delete_leftovers(self, all, error);
  for (size_t i = 0; i < all->count; i++) {
    if (all->found[i] && !check_origin(self, &self->parts[i], all->found[i], identity, error))
      return false;
  }
  if (*step < 0) return refuse_incomplete(self, all, error);
  return *step <= self->job->steps ||
         status_fail(error, STATUS_CONFLICT,
                     "steps is %" PRId64 ", but the run is at step %" PRId64, self->job->steps,
                     *step);
}

static bool has_metrics(const job *settings) {
  char *path = memory_format("%s/" METRICS_FILE, settings->out);
  struct stat info;
  bool found = !stat(path, &info) && info.st_size > 0;
  free(path);
  return found;
}

// Rank 0 alone looks, because a commit that the last run began may complete at any moment.
static bool agree(team *self, const json_t *identity, int64_t *step, status *error) {
  double written = has_metrics(self->job);
  if (!team_broadcast(self, "metrics", (int)self->job->stages - 1, &written, error)) return false;
  if (self->rank == 0) {
    survey all;
    bool ok = survey_take(self, false, &all, error) &&
              decide(self, &all, identity, written > 0, step, error);
    survey_clear(&all);
    if (!ok) return false;
    for (size_t i = 0; i < self->partition.count; i++) self->parts[i].service = NULL;
  }
  double start = (double)*step;
  double precision = self->precision;
  if (!team_broadcast(self, "start", 0, &start, error) ||
      !team_broadcast(self, "precision", 0, &precision, error)) {
    return false;
  }
  *step = (int64_t)start;
  self->precision = (dtype)precision;
  return true;
}

static bool prepare_part(const team *self, const part *target, const json_t *identity, int64_t step,
                         status *error) {
  if (step == NEW_RUN) {
    json_t *origin = json_pack("{sOsb}", "job", identity, "bf16", self->precision == DTYPE_BF16);
    bool ok = creation_run(self, target, origin, error);
    json_decref(origin);
    return ok;
  }
  PbRewindRequest message = PB_REWIND_REQUEST__INIT;
  message.component = target->name;
  message.label_case = PB_REWIND_REQUEST__LABEL_TAG;
  message.tag = (uint64_t)step;
  return team_call(self, target->service, (client_request){&message}, NULL, error);
}

static bool prepare_parts(const team *self, const json_t *identity, int64_t step, status *error) {
  survey all;
  bool ok = survey_take(self, false, &all, error);
  survey_clear(&all);
  for (size_t i = 0; ok && i < self->used_count; i++) {
    ok = !self->used[i]->is_owned || prepare_part(self, self->used[i], identity, step, error);
  }
  return ok && team_barrier(self, "rewound", error) && commits_prune(self, true, error);
}

bool resume_read(team *self, resume_point *result, status *error) {
  result->states = json_array();
  survey all;
  bool ok = survey_take(self, true, &all, error);
  for (size_t i = 0; ok && i < all.count; i++) {
    const PbCommitInfo *commit = survey_find_commit(all.found[i], result->step);
    ok = commit != NULL || refuse_incomplete(self, &all, error);
    if (!commit) break;
    self->parts[i].generation = all.found[i]->generation;
    if (i >= (size_t)self->job->stages) continue;
    json_decref(result->progress);
    result->progress = parse_metadata(commit->metadata);
    json_t *states = json_object_get(result->progress, "states");
    json_array_append(result->states, states ? states : json_null());
  }
  survey_clear(&all);
  return ok;
}

bool resume_run(team *self, const json_t *identity, resume_point *result, status *error) {
  int64_t step = NEW_RUN;
  if (!agree(self, identity, &step, error) || !prepare_parts(self, identity, step, error))
    return false;
  *result = (resume_point){.step = MAXIMUM(step, 0)};
  return resume_read(self, result, error) && team_barrier(self, "ready", error);
}

void resume_point_clear(resume_point *self) {
  json_decref(self->progress);
  json_decref(self->states);
  *self = (resume_point){0};
}
