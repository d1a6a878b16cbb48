#include "services/worker/recovery/commits.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/fault.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/recovery/fallback.h"
#include "services/worker/recovery/retention.h"

PbCommitOptions commits_options(int64_t step, char *metadata) {
  PbCommitOptions options = PB_COMMIT_OPTIONS__INIT;
  options.label_case = PB_COMMIT_OPTIONS__LABEL_TAG;
  options.tag = (uint64_t)step;
  options.keep = true;
  if (metadata) options.metadata = (ProtobufCBinaryData){strlen(metadata), (uint8_t *)metadata};
  return options;
}

static bool release_others(const team *self, const part *target, const retention *rule,
                           bool also_newer, status *error) {
  const PbComponent *found = rule->all->found[target->index];
  int64_t newest = survey_newest_complete(rule->all);
  PbReleaseRequest message = PB_RELEASE_REQUEST__INIT;
  message.component = target->name;
  message.generation = target->generation;
  for (size_t i = 0; newest >= 0 && i < found->n_commits; i++) {
    int64_t step = (int64_t)found->commits[i]->tag;
    bool is_kept = retention_keeps(rule, step) || fallback_keeps(rule->all, step);
    if (step > newest ? also_newer : !is_kept) {
      memory_append(message.commits, message.n_commits) = (uint64_t)step;
    }
  }
  fault_point("worker.pruning");
  bool ok = !message.n_commits ||
            team_call(self, target->service, (client_request){&message}, NULL, error);
  free(message.commits);
  return ok;
}

// Two ranks would see the copies at different moments, and each could release the commit that the
// other has chosen to fall back on.
bool commits_prune(const team *self, bool also_newer, status *error) {
  if (self->rank != self->job->stages - 1) return true;
  survey all;
  bool ok = survey_take(self, self->job->keep_best > 0, &all, error);
  retention rule = retention_open(self->job, &all);
  for (size_t i = 0; ok && i < all.count; i++) {
    ok = release_others(self, &self->parts[i], &rule, also_newer, error);
  }
  retention_close(&rule);
  survey_clear(&all);
  return ok;
}

static bool is_disk_full(const team *self, const part *target, const status *refusal) {
  PbComponent *found = NULL;
  bool is_full =
      refusal->code == STATUS_EXHAUSTED &&
      survey_describe(self, target->service, target->name, false, &found, &(status){0}) &&
      *found->commit_error;
  rpc_free(found);
  return is_full;
}

// The steps since the last commit exist only in the service's memory, so a full disk is waited out.
bool commits_make(const team *self, part *target, PbCommitOptions *options, status *error) {
  PbCommitRequest message = PB_COMMIT_REQUEST__INIT;
  message.component = target->name;
  message.options = options;
  message.generation = target->generation;
  for (int tries = 0;; tries++) {
    double began = clock_seconds();
    bool is_made = team_call(self, target->service, (client_request){&message}, NULL, error);
    trace_add(self->trace, began,
              (trace_mark){TRACE_COMMIT, (int32_t)target->index, (int64_t)options->tag});
    if (is_made) return true;
    if (!is_disk_full(self, target, error) || self->is_pausing) break;
    if (tries == 0) log_warning("waiting for room: %s", error->message);
    if (!team_rest(self, error)) break;
  }
  return status_wrap(error, "cannot commit");
}

bool commits_conclude(const team *self, int64_t step, char *metadata, status *error) {
  PbCommitOptions options = commits_options(step, metadata);
  for (size_t i = 0; i < self->partition.count; i++) {
    if (!self->parts[i].is_owned) continue;
    if (!commits_make(self, &self->parts[i], &options, error)) return false;
    fault_point("ending.committing");
  }
  // A rank that went on to the next generation would cut the pruning short.
  return team_barrier(self, "committed", error) && commits_prune(self, false, error) &&
         team_barrier(self, "pruned", error);
}
