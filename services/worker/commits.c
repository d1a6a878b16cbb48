#include "services/worker/commits.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/fallback.h"

static bool describe(const team *self, part *target, bool with_metadata, PbComponent **found,
                     status *error) {
  PbDescribeRequest message = PB_DESCRIBE_REQUEST__INIT;
  message.component = target->name;
  message.brief = true;
  message.commit_metadata = with_metadata;
  size_t count = self->job->service_count;
  assert(count > 0);
  for (size_t i = 0; i < count; i++) {
    client *service = self->services[(target->index + i) % count];
    if (target->service && target->service != service) continue;
    if (team_call(self, service, (client_request){&message}, (void *)found, error)) {
      if (!target->service) target->service = service;
      return true;
    }
    if (error->code != STATUS_NOT_FOUND) return false;
  }
  if (!target->service) target->service = self->services[target->index % count];
  return true;
}

bool survey_take(const team *self, bool with_metadata, survey *result, status *error) {
  *result = (survey){memory_new(PbComponent *, self->partition.count), self->partition.count};
  for (size_t i = 0; i < result->count; i++) {
    if (!describe(self, &self->parts[i], with_metadata, &result->found[i], error)) return false;
  }
  return true;
}

void survey_clear(survey *self) {
  for (size_t i = 0; i < self->count; i++) rpc_free(self->found[i]);
  free((void *)self->found);
  *self = (survey){0};
}

const PbCommitInfo *survey_find_commit(const PbComponent *component, int64_t step) {
  for (size_t i = 0; component && i < component->n_commits; i++) {
    const PbCommitInfo *commit = component->commits[i];
    if (commit->keep && commit->tag == (uint64_t)step) return commit;
  }
  return NULL;
}

bool survey_is_complete(const survey *self, int64_t step) {
  size_t holders = 0;
  while (holders < self->count && survey_find_commit(self->found[holders], step)) holders++;
  return holders == self->count;
}

int64_t survey_newest_complete(const survey *self) {
  int64_t newest = -1;
  for (size_t i = 0; self->found[0] && i < self->found[0]->n_commits; i++) {
    int64_t step = (int64_t)self->found[0]->commits[i]->tag;
    if (survey_is_complete(self, step)) newest = MAXIMUM(newest, step);
  }
  return newest;
}

PbCommitOptions commits_options(int64_t step, char *metadata) {
  PbCommitOptions options = PB_COMMIT_OPTIONS__INIT;
  options.label_case = PB_COMMIT_OPTIONS__LABEL_TAG;
  options.tag = (uint64_t)step;
  options.keep = true;
  if (metadata) options.metadata = (ProtobufCBinaryData){strlen(metadata), (uint8_t *)metadata};
  return options;
}

static bool release_others(const team *self, const part *target, const survey *all, int64_t kept,
                           bool also_newer, status *error) {
  const PbComponent *found = all->found[target->index];
  PbReleaseRequest message = PB_RELEASE_REQUEST__INIT;
  message.component = target->name;
  for (size_t i = 0; i < found->n_commits; i++) {
    int64_t step = (int64_t)found->commits[i]->tag;
    if ((step < kept && !fallback_keeps(all, step)) || (also_newer && step > kept)) {
      memory_append(message.commits, message.n_commits) = (uint64_t)step;
    }
  }
  bool ok = !message.n_commits ||
            team_call(self, target->service, (client_request){&message}, NULL, error);
  free(message.commits);
  return ok;
}

bool commits_prune(const team *self, bool also_newer, status *error) {
  survey all;
  bool ok = survey_take(self, false, &all, error);
  int64_t kept = ok ? survey_newest_complete(&all) : -1;
  for (size_t i = 0; ok && kept >= 0 && i < all.count; i++) {
    const part *each = &self->parts[i];
    ok = !each->is_owned || release_others(self, each, &all, kept, also_newer, error);
  }
  survey_clear(&all);
  return ok;
}

bool commits_conclude(const team *self, int64_t step, char *metadata, status *error) {
  PbCommitOptions options = commits_options(step, metadata);
  for (size_t i = 0; i < self->used_count; i++) {
    const part *each = self->used[i];
    PbCommitRequest message = PB_COMMIT_REQUEST__INIT;
    message.component = each->name;
    message.options = &options;
    message.generation = each->generation;
    if (each->is_owned &&
        !team_call(self, each->service, (client_request){&message}, NULL, error)) {
      return status_wrap(error, "cannot commit");
    }
  }
  return team_barrier(self, "committed", error) && commits_prune(self, false, error);
}
