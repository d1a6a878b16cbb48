#include "services/cli/export_commits.h"

#include <inttypes.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/recovery/retention.h"

static bool add_parts(survey *all, const connection *source, const char *name, status *error) {
  PbListRequest everything = PB_LIST_REQUEST__INIT;
  PbListResponse *list = NULL;
  bool ok = connection_ask(source, &everything, (void *)&list, error);
  for (size_t i = 0; ok && i < list->n_components; i++) {
    const PbJobPart *place = list->components[i]->definition->job_part;
    if (!place || strcmp(place->job, name) != 0) continue;
    PbDescribeRequest request = PB_DESCRIBE_REQUEST__INIT;
    request.component = list->components[i]->name;
    request.brief = request.commit_metadata = true;
    PbComponent *found;
    ok = connection_ask(source, &request, (void *)&found, error);
    if (ok) memory_append(all->found, all->count) = found;
  }
  rpc_free(list);
  return ok;
}

// The caller clears `all`, also on failure.
static bool survey_job(const connection_list *sources, const char *name, survey *all,
                       status *error) {
  *all = (survey){0};
  for (size_t i = 0; i < sources->count; i++) {
    if (!add_parts(all, &sources->items[i], name, error)) return false;
  }
  return true;
}

bool export_commits_best(const connection_list *sources, const char *name, uint64_t *step,
                         status *error) {
  survey all;
  bool ok = survey_job(sources, name, &all, error);
  int64_t best = ok && all.count ? retention_best(&all) : -1;
  survey_clear(&all);
  *step = (uint64_t)best;
  return ok && (best >= 0 || status_fail(error, STATUS_NOT_FOUND,
                                         "'%s' has no best commit here: that takes keep_best, an "
                                         "evaluation, and all of the job's services",
                                         name));
}

static bool add_stage(json_t *by_stage, const survey *all, size_t stage, uint64_t step,
                      status *error) {
  for (size_t i = 0; i < all->count; i++) {
    const PbJobPart *place = all->found[i]->definition->job_part;
    const PbCommitInfo *commit = survey_find_commit(all->found[i], (int64_t)step);
    if (!place || place->index != stage || !commit) continue;
    json_t *progress = survey_parse_metadata(commit->metadata);
    states_add_stage(by_stage, progress);
    json_decref(progress);
    return true;
  }
  return status_fail(error, STATUS_NOT_FOUND,
                     "the job has just released its commit of step %" PRIu64, step);
}

bool export_commits_states(const connection_list *sources, const char *name, uint64_t step,
                           size_t stages, state_list *result, status *error) {
  *result = (state_list){0};
  json_t *by_stage = json_array();
  survey all;
  bool ok = survey_job(sources, name, &all, error);
  for (size_t stage = 0; ok && stage < stages; stage++)
    ok = add_stage(by_stage, &all, stage, step, error);
  ok = ok && states_decode(by_stage, 0, result, error);
  survey_clear(&all);
  json_decref(by_stage);
  return ok;
}
