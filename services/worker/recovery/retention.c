#include "services/worker/recovery/retention.h"

#include "services/worker/records/journal.h"

static int64_t step_at(const json_t *ranking, size_t place) {
  return json_integer_value(json_array_get(json_array_get(ranking, place), 0));
}

// The journal's part of the newest complete commit, or NULL.
static json_t *read_progress(const survey *all) {
  int64_t newest = survey_newest_complete(all);
  for (size_t i = 0; newest >= 0 && i < all->count; i++) {
    json_t *progress = survey_parse_metadata(survey_find_commit(all->found[i], newest)->metadata);
    if (json_object_get(progress, "evaluated")) return progress;
    json_decref(progress);
  }
  return NULL;
}

int64_t retention_best(const survey *all) {
  json_t *progress = read_progress(all);
  const json_t *ranking = json_object_get(progress, "best");
  int64_t best = -1;
  for (size_t i = 0; best < 0 && i < json_array_size(ranking); i++) {
    if (survey_is_complete(all, step_at(ranking, i))) best = step_at(ranking, i);
  }
  json_decref(progress);
  return best;
}

retention retention_open(const job *settings, const survey *all) {
  return (retention){settings, all, settings->keep_best ? read_progress(all) : NULL};
}

void retention_close(retention *self) { json_decref(self->progress); }

// A step is evaluated some time after its commit, which must wait for the verdict.
static bool may_be_best(const retention *self, int64_t step) {
  const json_t *ranking = json_object_get(self->progress, "best");
  for (size_t i = 0; i < json_array_size(ranking) && i < (size_t)self->job->keep_best; i++) {
    if (step_at(ranking, i) == step) return true;
  }
  int64_t every = self->job->eval_every;
  return every && step % every == 0 && step > journal_evaluated(self->progress);
}

bool retention_keeps(const retention *self, int64_t step) {
  if (!survey_is_complete(self->all, step)) return false;
  const PbComponent *first = self->all->found[0];
  int64_t later = 0;
  for (size_t i = 0; i < first->n_commits; i++) {
    int64_t other = (int64_t)first->commits[i]->tag;
    later += other > step && survey_is_complete(self->all, other);
  }
  return later < self->job->keep_last || (self->progress && may_be_best(self, step));
}
