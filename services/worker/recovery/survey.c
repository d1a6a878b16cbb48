#include "services/worker/recovery/survey.h"

#include <assert.h>
#include <stdlib.h>

#include "services/base/memory.h"

bool survey_describe(const team *self, client *service, char *name, bool with_metadata,
                     PbComponent **found, status *error) {
  PbDescribeRequest message = PB_DESCRIBE_REQUEST__INIT;
  message.component = name;
  message.brief = true;
  message.commit_metadata = with_metadata;
  client_request request = {&message, .limits = crew_limits(self->crew)};
  return client_call(service, &request, (void *)found, error);
}

static bool describe(const team *self, part *target, bool with_metadata, PbComponent **found,
                     status *error) {
  size_t count = self->job->service_count;
  assert(count > 0);
  for (size_t i = 0; i < count; i++) {
    client *service = self->services[(target->index + i) % count];
    if (target->service && target->service != service) continue;
    if (survey_describe(self, service, target->name, with_metadata, found, error)) {
      if (!target->service) target->service = service;
      return true;
    }
    if (error->code != STATUS_NOT_FOUND) return team_judge(error);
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

void survey_forget_places(const team *self) {
  for (size_t i = 0; i < self->partition.count; i++) self->parts[i].service = NULL;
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

int64_t survey_next_complete(const survey *self, int64_t step) {
  int64_t next = -1;
  for (size_t i = 0; self->found[0] && i < self->found[0]->n_commits; i++) {
    int64_t other = (int64_t)self->found[0]->commits[i]->tag;
    if (other > step && (next < 0 || other < next) && survey_is_complete(self, other)) next = other;
  }
  return next;
}

json_t *survey_parse_metadata(ProtobufCBinaryData metadata) {
  return metadata.len ? json_loadb((const char *)metadata.data, metadata.len, 0, NULL) : NULL;
}
