#include "services/parameter/commit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/parameter/logbook.h"
#include "services/parameter/receipt.h"
#include "services/rpc/message.h"

enum { MAX_METADATA_BYTES = 16 << 20, MAX_RELEASED = 1 << 16 };
enum { DEFAULT_COMMIT_SECONDS = 300, RETRY_SECONDS = 10 };

bool commit_check_options(const PbCommitOptions *options, status *error) {
  if (!options || options->metadata.len <= MAX_METADATA_BYTES) return true;
  return status_fail(error, STATUS_EXHAUSTED,
                     "a commit's metadata has %zu bytes, where the limit is %d",
                     options->metadata.len, MAX_METADATA_BYTES);
}

static uint64_t new_generation(const component *self) { return ++self->shared->last_generation; }

// Stores a record, which it takes, in place of those that it makes obsolete.
static bool write_record(component *self, const snapshot *content, PbRecord *record,
                         status *error) {
  record_list obsolete = history_replaced_by(&self->history, record);
  record_id id;
  bool ok =
      snapshot_write(content, record, self->shared->disk, obsolete.ids, obsolete.count, &id, error);
  pthread_mutex_lock(&self->lock);
  if (ok) {
    history_remove(&self->history, &obsolete);
    history_add(&self->history, id, record);
    self->commit_error.code = STATUS_OK;
  } else {
    rpc_free(record);
    self->commit_error = *error;
  }
  self->committed_at = clock_seconds();
  pthread_mutex_unlock(&self->lock);
  free(obsolete.ids);
  return ok;
}

static bool commit_write(component *self, const snapshot *content, const PbCommitOptions *options,
                         uint64_t generation, status *error) {
  return write_record(self, content, snapshot_manifest(content, self->name, generation, options),
                      error);
}

static PbRecord *describe_head(const component *self, record_id commit, uint64_t generation) {
  PbRecord record = PB_RECORD__INIT;
  record.component = self->name;
  record.generation = generation;
  record.kind_case = PB_RECORD__KIND_HEAD;
  record.head = commit;
  return rpc_copy(&record);
}

// Records a generation, which goes on from a commit.
static bool write_head(component *self, record_id commit, uint64_t generation, status *error) {
  return write_record(self, NULL, describe_head(self, commit, generation), error);
}

static snapshot take_snapshot(const component *self) {
  snapshot content = {.state = state_retain(self->state)};
  stash_list_add_declared(&content.stashes, &self->stashes, self->state->version);
  return content;
}

// Ends work under both claims that, if it went well, starts a generation. Needs no lock.
static bool finish_generation(component *self, bool ok, snapshot *content, uint64_t generation,
                              bool is_stored) {
  component_end(self, CLAIM_BOTH);
  if (ok) {
    component_install(self, content, generation);
    self->changes++;
    if (is_stored) self->stored_changes = self->changes;
  }
  pthread_mutex_unlock(&self->lock);
  snapshot_clear(content);
  return ok;
}

// Takes the claims of a component that exists. Needs no lock.
static bool claim_when_free(component *self, claim needed, uint64_t generation,
                            const waiter *caller, status *error) {
  pthread_mutex_lock(&self->lock);
  bool ok = component_await(self, needed, generation, caller, error);
  component_begin(self, ok ? needed : CLAIM_NONE);
  return ok;
}

bool commit_first(component *self, snapshot *content, const PbCommitOptions *options,
                  status *error) {
  uint64_t generation = new_generation(self);
  bool ok = commit_write(self, content, options, generation, error);
  return finish_generation(self, ok, content, generation, true);
}

static bool read_commit(const component *self, const history_commit *commit, snapshot *content,
                        status *error) {
  return snapshot_read(&self->shared->room, commit->id, commit->record->commit, content, error) ||
         status_wrap(error, "cannot load commit %" PRIu64, history_info(commit)->tag);
}

bool commit_restore(component *self, status *error) {
  const history_commit *current = history_find(&self->history, self->history.current);
  if (!current) return status_fail(error, STATUS_DAMAGED, "its last commit is missing");
  snapshot content;
  uint64_t generation = self->generation;
  bool ok = read_commit(self, current, &content, error);
  if (ok && !definition_is_durable(content.state->definition)) {
    if (!self->history.is_sealed) generation = new_generation(self);
    ok = write_head(self, current->id, generation, error);
  }
  return finish_generation(self, ok, &content, generation, true);
}

typedef struct commit_job {
  component *owner;
  snapshot content;
  PbRecord *record;
  uint64_t changes;
} commit_job;

static commit_job prepare_job(component *self, const PbCommitOptions *options) {
  commit_job job = {.owner = self, .content = take_snapshot(self), .changes = self->changes};
  job.record = snapshot_manifest(&job.content, self->name, self->generation, options);
  receipt_add_all(self, job.record->commit);
  return job;
}

// Runs under CLAIM_STORE without the lock, and gives the claim back.
static bool run_job(commit_job *job, status *error) {
  component *self = job->owner;
  bool ok = write_record(self, &job->content, job->record, error);
  fault_point("commit.written");
  snapshot_clear(&job->content);
  component_end(self, CLAIM_STORE);
  if (ok) self->stored_changes = job->changes;
  pthread_mutex_unlock(&self->lock);
  return ok;
}

bool commit_now(component *self, const PbCommitOptions *options, uint64_t generation,
                const waiter *caller, PbCommitInfo *info, status *error) {
  if (!commit_check_options(options, error)) return false;
  pthread_mutex_lock(&self->lock);
  if (!component_await(self, CLAIM_BOTH, generation, caller, error)) {
    pthread_mutex_unlock(&self->lock);
    return false;
  }
  commit_job job = prepare_job(self, options);
  if (info) {
    *info = *job.record->commit->info;
    info->metadata = (ProtobufCBinaryData){0};
  }
  component_begin(self, CLAIM_STORE);
  return run_job(&job, error);
}

static void *run_in_background(void *context) {
  commit_job *job = context;
  status error;
  if (!run_job(job, &error)) log_warning("cannot commit '%s': %s", job->owner->name, error.message);
  free(job);
  return NULL;
}

void commit_in_background(component *self, const PbCommitOptions *options) {
  if (self->has_committer) pthread_join(self->committer, NULL);
  commit_job *job = memory_new(commit_job, 1);
  *job = prepare_job(self, options);
  self->claimed |= CLAIM_STORE;
  status ignored;
  self->has_committer = thread_start(&self->committer, run_in_background, job, &ignored);
  if (self->has_committer) return;
  pthread_mutex_unlock(&self->lock);
  run_in_background(job);
  pthread_mutex_lock(&self->lock);
}

bool commit_is_log_full(const component *self) {
  return logbook_is_kept(self) && !(self->claimed & CLAIM_STORE) && logbook_fullness(self) >= 1;
}

static bool is_time_to_commit(const component *self, bool exiting) {
  const PbDefinition *settings = self->state->definition->message;
  double interval =
      settings->commit_seconds > 0 ? settings->commit_seconds : DEFAULT_COMMIT_SECONDS;
  return !settings->manual_commits && (exiting || clock_seconds() - self->committed_at >= interval);
}

// No step may follow those that filled the log during a commit, or before a restart.
static bool must_empty_log(const component *self) {
  bool may_try = !self->commit_error.code || clock_seconds() - self->committed_at >= RETRY_SECONDS;
  return may_try && commit_is_log_full(self);
}

bool commit_if_due(component *self, bool exiting, status *error) {
  if (self->shared->leader) return true;
  pthread_mutex_lock(&self->lock);
  status absent;
  bool due = component_await(self, exiting ? CLAIM_BOTH : CLAIM_NONE, 0, NULL, &absent) &&
             !(self->claimed & CLAIM_STORE) && self->changes != self->stored_changes &&
             (is_time_to_commit(self, exiting) || must_empty_log(self));
  pthread_mutex_unlock(&self->lock);
  return !due || commit_now(self, NULL, 0, NULL, NULL, error);
}

static bool has_waiting_pushes(const component *self) {
  for (size_t i = 0; i < self->group_count; i++) {
    if (gather_is_waiting(&self->groups[i]->gather)) return true;
  }
  return false;
}

void commit_seal(component *self) {
  if (!self->state || definition_is_durable(self->state->definition)) return;
  if (self->changes != self->stored_changes || has_waiting_pushes(self)) return;
  PbRecord *head = describe_head(self, self->history.current, self->generation);
  head->sealed = true;
  status harmless;  // the next start then raises the generation
  write_record(self, NULL, head, &harmless);
}

// The content of a commit, from memory if it is the present state.
static bool recall(component *self, const history_commit *commit, snapshot *content,
                   status *error) {
  pthread_mutex_lock(&self->lock);
  bool is_present = commit->id == self->history.current && self->changes == self->stored_changes;
  if (is_present) *content = take_snapshot(self);
  pthread_mutex_unlock(&self->lock);
  return is_present || read_commit(self, commit, content, error);
}

bool commit_rewind(component *self, const PbRewindRequest *request, const waiter *caller,
                   status *error) {
  if (!claim_when_free(self, CLAIM_BOTH, request->generation, caller, error)) return false;
  const history_commit *commit =
      history_find_tag(&self->history, request->label_case ? &request->tag : NULL);
  snapshot content = {0};
  uint64_t generation = new_generation(self);
  bool ok =
      commit
          ? recall(self, commit, &content, error) && write_head(self, commit->id, generation, error)
          : status_fail(error, STATUS_NOT_FOUND, "there is no commit %" PRIu64, request->tag);
  fault_point("commit.rewound");
  return finish_generation(self, ok, &content, generation, true);
}

bool commit_replace(component *self, snapshot *content, const PbSetStateRequest *request,
                    const waiter *caller, status *error) {
  if (!claim_when_free(self, CLAIM_BOTH, request->generation, caller, error)) return false;
  uint64_t generation = new_generation(self);
  // A restart takes the stored state's word for whether clients may go on as if nothing was lost.
  bool store_now = request->commit || definition_is_durable(content->state->definition) ||
                   definition_is_durable(self->state->definition);
  bool ok = store_now ? commit_write(self, content, request->commit, generation, error)
                      : write_head(self, self->history.current, generation, error);
  return finish_generation(self, ok, content, generation, store_now);
}

// Removes records, frees their list, and returns with the lock held and the claims given back.
static bool remove_records(component *self, claim held, bool ok, record_list *doomed,
                           status *error) {
  ok = ok && (!doomed->count ||
              store_write(self->shared->disk, NULL, doomed->ids, doomed->count, NULL, error));
  component_end(self, held);
  if (ok && doomed->count) history_remove(&self->history, doomed);
  free(doomed->ids);
  return ok;
}

bool commit_release(component *self, const PbReleaseRequest *request, const waiter *caller,
                    status *error) {
  if (request->n_stashes + request->n_commits > MAX_RELEASED) {
    return status_fail(error, STATUS_EXHAUSTED, "one call releases at most %d", MAX_RELEASED);
  }
  claim needed = request->n_commits ? CLAIM_STORE : CLAIM_NONE;
  if (!claim_when_free(self, needed, request->generation, caller, error)) return false;
  record_list doomed = {0};
  bool ok = !needed || history_releasable(&self->history, request->commits, request->n_commits,
                                          &doomed, error);
  ok = remove_records(self, needed, ok, &doomed, error);
  for (size_t i = 0; ok && i < request->n_stashes; i++) {
    stash_list_remove(&self->stashes, request->stashes[i]);
  }
  pthread_mutex_unlock(&self->lock);
  return ok;
}

bool commit_delete(component *self, uint64_t generation, const waiter *caller, status *error) {
  if (!claim_when_free(self, CLAIM_BOTH, generation, caller, error)) return false;
  record_list doomed = history_all(&self->history);
  bool ok = remove_records(self, CLAIM_BOTH, true, &doomed, error);
  if (ok) component_install(self, &(snapshot){0}, 0);
  pthread_mutex_unlock(&self->lock);
  status later;  // the next start removes a log that has no commit
  if (ok) logbook_sweep(self, &later);
  return ok;
}
