// A job's commits. Commit c is complete when every component has one with the tag c.
#ifndef SERVICES_WORKER_COMMITS_H
#define SERVICES_WORKER_COMMITS_H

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

const PbCommitInfo *survey_find_commit(const PbComponent *component, int64_t step);

// A commit's or a component's metadata as JSON, or NULL. The caller owns it.
json_t *commits_parse(ProtobufCBinaryData metadata);

// The options of a job's commit. `metadata` may be NULL, and must outlive them.
PbCommitOptions commits_options(int64_t step, char *metadata);

// Releases the commits from before the newest complete one that the job does not keep, and with
// `also_newer` the incomplete ones after it, which no rank may be making. Of the ranks that call
// it, one does so for all components.
bool commits_prune(const team *self, bool also_newer, status *error);

// Commits a component that is at rest.
bool commits_make(const team *self, part *target, PbCommitOptions *options, status *error);

// Commits this rank's components, which must be at rest, and returns when all ranks have.
bool commits_conclude(const team *self, int64_t step, char *metadata, status *error);

#endif
