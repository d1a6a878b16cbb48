#include "services/worker/recovery/resume.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "services/base/fault.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/records/journal.h"
#include "services/worker/records/metrics.h"
#include "services/worker/recovery/commits.h"
#include "services/worker/recovery/creation.h"
#include "services/worker/recovery/recut.h"
#include "services/worker/recovery/states.h"

enum { NEW_RUN = -1 };

// Checks that a component was made by this job, and takes its precision and lag.
static bool check_origin(team *self, const part *each, const PbComponent *found,
                         const json_t *identity, status *error) {
  json_t *origin = survey_parse_metadata(found->definition->metadata);
  char *whose =
      memory_format("the run that made '%s' on %s", each->name, client_address(each->service));
  bool ok =
      json_object_get(origin, "job")
          ? creation_check_origin(self, origin, identity, whose, error)
          : status_fail(error, STATUS_EXISTS, "'%s' on %s is not a job's: choose another `name`",
                        each->name, client_address(each->service));
  if (ok && !creation_has_pipeline(self, origin, identity)) {
    ok = status_fail(error, STATUS_CONFLICT,
                     "%s has another pipeline, and no complete commit to cut anew", whose);
  }
  free(whose);
  json_decref(origin);
  return ok;
}

static bool refuse_incomplete(const team *self, const survey *all, status_code code,
                              status *error) {
  for (size_t i = 0; i < all->count; i++) {
    if (all->found[i]) continue;
    return status_fail(error, code, "the run cannot be resumed: no service has its '%s'",
                       self->parts[i].name);
  }
  return status_fail(error, code, "the run cannot be resumed: its components share no commit");
}

static bool check_origins(team *self, const survey *all, const json_t *identity, status *error) {
  for (size_t i = 0; i < all->count; i++) {
    if (all->found[i] && !check_origin(self, &self->parts[i], all->found[i], identity, error))
      return false;
  }
  return true;
}

// What the ranks know of the job's past, besides what the services have.
typedef enum past { PAST_NONE, PAST_METRICS, PAST_RUNNING } past;

// Rank 0's choice of a commit, or NEW_RUN. STATUS_UNAVAILABLE says that a running job has none.
static bool decide(team *self, const survey *all, const json_t *identity, past known, int64_t *step,
                   status *error) {
  bool has_trained = known != PAST_NONE;
  for (size_t i = 0; i < all->count; i++)
    has_trained |= all->found[i] && !creation_is_unused(all->found[i]);
  *step = has_trained ? survey_newest_complete(all) : NEW_RUN;
  if (!has_trained) return true;
  if (!check_origins(self, all, identity, error)) return false;
  if (*step < 0) {
    return refuse_incomplete(self, all,
                             known == PAST_RUNNING ? STATUS_UNAVAILABLE : STATUS_CONFLICT, error);
  }
  return *step <= self->job->steps ||
         status_fail(error, STATUS_CONFLICT,
                     "steps is %" PRId64 ", but the run is at step %" PRId64, self->job->steps,
                     *step);
}

static bool await_decision(team *self, const json_t *identity, past known, int64_t *step,
                           status *error) {
  for (int tries = 0;; tries++) {
    survey all = {0};
    bool has_looked = recut_run(self, identity, known != PAST_NONE, error) &&
                      survey_take(self, false, &all, error);
    bool ok = has_looked && decide(self, &all, identity, known, step, error);
    survey_clear(&all);
    survey_forget_places(self);
    if (ok || !has_looked || error->code != STATUS_UNAVAILABLE) return ok;
    if (tries == 0) {
      log_line(
          "%s; waiting until the services have it again, as from a replica with `serve --peers`",
          error->message);
    }
    if (!team_rest(self, error)) return false;
  }
}

static bool has_metrics(const job *settings) {
  char *path = memory_format("%s/" METRICS_FILE, settings->out);
  struct stat info;
  bool found = !stat(path, &info) && info.st_size > 0;
  free(path);
  return found;
}

// Rank 0 alone looks, because a commit that the last run began may complete at any moment.
static bool agree(team *self, const json_t *identity, bool is_running, int64_t *step,
                  status *error) {
  bool has_written = self->rank == self->job->stages - 1 && has_metrics(self->job);
  team_share own = {(uint32_t)self->rank, is_running ? PAST_RUNNING : has_written};
  double sum;
  if (!team_sum(self, "past", (uint32_t)job_ranks(self->job), &own, 1, &sum, error)) return false;
  past known = (past)MINIMUM(sum, PAST_RUNNING);
  if (self->rank == 0 && !await_decision(self, identity, known, step, error)) return false;
  double start = (double)*step;
  double precision = self->precision;
  double has_gpu_lag = self->has_gpu_lag;
  if (!team_broadcast(self, "start", 0, &start, error) ||
      !team_broadcast(self, "precision", 0, &precision, error) ||
      !team_broadcast(self, "lag", 0, &has_gpu_lag, error)) {
    return false;
  }
  *step = (int64_t)start;
  self->precision = (dtype)precision;
  team_choose_lag(self, has_gpu_lag > 0);
  return true;
}

static bool create_part(const team *self, const part *target, const PbComponent *leftover,
                        const json_t *identity, status *error) {
  PbDeleteRequest message = PB_DELETE_REQUEST__INIT;
  message.component = target->name;
  message.generation = leftover ? leftover->generation : 0;
  return (!leftover || team_call(self, target->service, (client_request){&message}, NULL, error)) &&
         creation_run(self, target, identity, error);
}

static bool rewind_part(const team *self, const part *target, const PbComponent *found,
                        int64_t step, status *error) {
  if (!found) return status_fail(error, STATUS_UNAVAILABLE, "'%s' is gone", target->name);
  PbRewindRequest message = PB_REWIND_REQUEST__INIT;
  message.component = target->name;
  message.generation = found->generation;
  message.label_case = PB_REWIND_REQUEST__LABEL_TAG;
  message.tag = (uint64_t)step;
  return team_call(self, target->service, (client_request){&message}, NULL, error);
}

// Every write states a generation that was read before a barrier. So a process that has stalled
// anywhere, and has been replaced, fails at the barrier or is refused.
static bool prepare_parts(const team *self, const json_t *identity, int64_t step, status *error) {
  survey all;
  bool ok = survey_take(self, false, &all, error) && team_barrier(self, "surveyed", error);
  for (size_t i = 0; ok && i < self->partition.count; i++) {
    const part *each = &self->parts[i];
    if (!each->is_owned) continue;
    fault_point("resume.rewinding");
    ok = step == NEW_RUN ? create_part(self, each, all.found[each->index], identity, error)
                         : rewind_part(self, each, all.found[each->index], step, error);
  }
  survey_clear(&all);
  return ok && team_barrier(self, "rewound", error);
}

bool resume_read(team *self, resume_point *result, status *error) {
  result->states = json_array();
  survey all;
  bool ok = survey_take(self, true, &all, error);
  for (size_t i = 0; ok && i < all.count; i++) {
    const PbCommitInfo *commit = survey_find_commit(all.found[i], result->step);
    ok = commit != NULL || refuse_incomplete(self, &all, STATUS_UNAVAILABLE, error);
    if (!commit) break;
    self->parts[i].generation = all.found[i]->generation;
    if (i >= (size_t)self->job->stages) continue;
    json_decref(result->progress);
    result->progress = survey_parse_metadata(commit->metadata);
    states_add_stage(result->states, result->progress);
  }
  survey_clear(&all);
  return ok;
}

bool resume_run(team *self, const json_t *identity, bool is_running, resume_point *result,
                status *error) {
  int64_t step = NEW_RUN;
  if (!agree(self, identity, is_running, &step, error) ||
      !prepare_parts(self, identity, step, error))
    return false;
  *result = (resume_point){.step = MAXIMUM(step, 0)};
  return resume_read(self, result, error) && team_barrier(self, "read", error) &&
         commits_prune(self, true, error) && team_barrier(self, "ready", error);
}

bool resume_is_finished(team *self, const json_t *identity) {
  survey all;
  status error;
  resume_point end = {.step = self->job->steps};
  bool is_finished = survey_take(self, false, &all, &error);
  if (is_finished && self->job->early_stopping.evaluations)
    end.step = MINIMUM(survey_newest_complete(&all), end.step);
  is_finished = is_finished && end.step > 0 && survey_is_complete(&all, end.step);
  for (size_t i = 0; is_finished && i < all.count; i++) {
    is_finished = all.found[i]->version == survey_find_commit(all.found[i], end.step)->version;
  }
  is_finished = is_finished && check_origins(self, &all, identity, &error) &&
                resume_read(self, &end, &error) && journal_evaluated(end.progress) == end.step &&
                (end.step == self->job->steps || end.step == journal_early_end(end.progress));
  if (is_finished) schedule_shorten(&self->schedule, end.step);
  if (!is_finished) survey_forget_places(self);
  resume_point_clear(&end);
  survey_clear(&all);
  return is_finished;
}

void resume_point_clear(resume_point *self) {
  json_decref(self->progress);
  json_decref(self->states);
  *self = (resume_point){0};
}
