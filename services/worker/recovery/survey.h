// A look at a job's components on the services. Commit c is complete when every component has one
// with the tag c.
#ifndef SERVICES_WORKER_RECOVERY_SURVEY_H
#define SERVICES_WORKER_RECOVERY_SURVEY_H

#include "services/worker/team.h"

// What the services have of each component; NULL for one that none has.
typedef struct survey {
  PbComponent **found;
  size_t count;
} survey;

// Also gives a service to each part that has none: where it is, or else where it belongs.
// The caller clears `result`, also on failure.
bool survey_take(const team *self, bool with_metadata, survey *result, status *error);
void survey_clear(survey *self);

// One component, as a survey has it. A failure is left for the caller to judge.
bool survey_describe(const team *self, client *service, char *name, bool with_metadata,
                     PbComponent **found, status *error);

// Has the next survey look for the parts on all services again.
void survey_forget_places(const team *self);

bool survey_is_complete(const survey *self, int64_t step);

// The newest complete commit, or -1.
int64_t survey_newest_complete(const survey *self);

// The oldest complete commit after `step`, or -1.
int64_t survey_next_complete(const survey *self, int64_t step);

const PbCommitInfo *survey_find_commit(const PbComponent *component, int64_t step);

// A commit's or a component's metadata as JSON, or NULL. The caller owns it.
json_t *survey_parse_metadata(ProtobufCBinaryData metadata);

#endif
