#include "services/parameter/arrival.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/parameter/logbook.h"
#include "services/rpc/message.h"

static PbRecord *record_of(const arrival *self, const snapshot *content, const PbCommitInfo *info,
                           uint64_t generation) {
  PbCommitOptions options = PB_COMMIT_OPTIONS__INIT;
  options.label_case = PB_COMMIT_OPTIONS__LABEL_TAG;
  options.tag = info->tag;
  options.keep = info->keep;
  options.metadata = info->metadata;
  PbRecord *record =
      snapshot_manifest(content, self->name, generation, info->automatic ? NULL : &options);
  if (!info->automatic) record->commit->info->unix_seconds = info->unix_seconds;
  return record;
}

static bool write_marker(arrival *self, status *error) {
  resources *shared = &self->components->shared;
  PbRecord record = PB_RECORD__INIT;
  record.component = (char *)self->name;
  record.generation = self->generation = ++shared->last_generation;
  record.kind_case = PB_RECORD__KIND_ARRIVING;
  record.arriving = true;
  return snapshot_write(NULL, &record, shared->disk, NULL, 0, &self->marker, error);
}

bool arrival_add_commit(arrival *self, const snapshot *content, const PbCommitInfo *info,
                        status *error) {
  if (!self->marker && !write_marker(self, error)) return false;
  PbRecord *record = record_of(self, content, info, self->generation);
  record_id id;
  bool ok = snapshot_write(content, record, self->components->shared.disk, NULL, 0, &id, error);
  fault_point("load.earlier_commit");
  if (ok) {
    history_add(&self->earlier, id, record);
  } else {
    rpc_free(record);
  }
  return ok;
}

// The marker, and of the component's own records all but kept commits whose tags stay free.
static record_list list_obsolete(const arrival *self, const history *own,
                                 const PbCommitInfo *present) {
  record_list result = {0};
  if (self->marker) memory_append(result.ids, result.count) = self->marker;
  if (own->head) memory_append(result.ids, result.count) = own->head;
  for (size_t i = 0; i < own->count; i++) {
    const PbCommitInfo *info = history_info(&own->commits[i]);
    bool is_taken = history_find_tag(&self->earlier, &info->tag) ||
                    (!present->automatic && present->tag == info->tag);
    if (!info->keep || is_taken) memory_append(result.ids, result.count) = own->commits[i].id;
  }
  return result;
}

// It needs the lock. The component may have stepped since the load began.
static bool await_turn(const arrival *self, component *target, uint64_t version, status *error) {
  if (!component_await(target, CLAIM_BOTH, 0, self->caller, error)) return false;
  return self->allow_older || version >= target->state->version ||
         status_fail(error, STATUS_CONFLICT,
                     "it has stepped to version %" PRIu64 " while version %" PRIu64 " was loading",
                     target->state->version, version);
}

// These two need the lock.
static void adopt_commits(const arrival *self, component *target, record_id id,
                          const PbRecord *present) {
  for (size_t i = 0; i < self->earlier.count; i++) {
    const history_commit *each = &self->earlier.commits[i];
    history_add(&target->history, each->id, rpc_copy(each->record));
  }
  history_add(&target->history, id, rpc_copy(present));
  target->committed_at = clock_seconds();
  target->commit_error.code = STATUS_OK;
}

static void adopt_state(component *target, const cargo *present, uint64_t generation) {
  snapshot content = {.state = state_retain(present->content.state)};
  stash_list_add_declared(&content.stashes, &present->content.stashes, content.state->version);
  for (size_t i = 0; i < present->leased.count; i++) {
    stash item = present->leased.items[i];
    item.expires_at = clock_seconds() + item.lease_seconds;
    stash_list_add(&content.stashes, &item);
  }
  component_install(target, &content, generation);
  target->stored_changes = ++target->changes;
}

// Both of these need the lock, and release it while they write.
static bool replace_old(arrival *self, component *target, const cargo *present, PbRecord *record,
                        status *error) {
  if (!await_turn(self, target, present->content.state->version, error)) return false;
  record->generation = ++target->shared->last_generation;
  record_list obsolete = list_obsolete(self, &target->history, record->commit->info);
  record_id id;
  component_begin(target, CLAIM_BOTH);
  bool ok = snapshot_write(&present->content, record, target->shared->disk, obsolete.ids,
                           obsolete.count, &id, error);
  component_end(target, CLAIM_BOTH);
  if (ok) {
    history_remove(&target->history, &obsolete);
    adopt_commits(self, target, id, record);
    adopt_state(target, present, record->generation);
  }
  free(obsolete.ids);
  return ok;
}

// Readers need not wait for the disk: if the write fails, there is no older version to go back to.
static bool add_new(arrival *self, component *target, const cargo *present, PbRecord *record,
                    status *error) {
  record->generation = ++target->shared->last_generation;
  record_id id = UINT64_MAX;  // until it is written
  adopt_commits(self, target, id, record);
  adopt_state(target, present, record->generation);
  target->is_arriving = true;
  component_begin(target, CLAIM_STORE);
  bool ok = snapshot_write(&present->content, record, target->shared->disk, &self->marker,
                           self->marker != 0, &id, error);
  pthread_mutex_lock(&target->lock);
  status unused;
  if (!ok && component_await(target, CLAIM_STATE, 0, NULL, &unused)) {
    component_install(target, &(snapshot){0}, 0);
  }
  target->history.current = target->history.commits[target->history.count - 1].id = id;
  target->is_arriving = false;
  pthread_mutex_unlock(&target->lock);
  component_end(target, CLAIM_STORE);
  return ok;
}

static void log_leased(component *target, const cargo *present) {
  for (size_t i = 0; i < present->leased.count; i++) {
    status error;
    if (logbook_write_stash(target, present->leased.items[i].id, &error)) continue;
    log_warning("a stash of '%s' would not survive a restart: %s", target->name, error.message);
  }
}

bool arrival_complete(arrival *self, const cargo *present, const PbCommitInfo *info,
                      status *error) {
  component *target = catalog_find(self->components, self->name, error);
  bool is_new = !target;
  if (is_new) target = catalog_reserve(self->components, self->name, error);
  if (!target) return false;
  PbRecord *record = record_of(self, &present->content, info, 0);
  pthread_mutex_lock(&target->lock);
  bool ok = (is_new ? add_new : replace_old)(self, target, present, record, error);
  pthread_mutex_unlock(&target->lock);
  rpc_free(record);
  fault_point("load.stored");
  if (ok) self->marker = 0;
  if (ok) log_leased(target, present);
  if (!ok && is_new) catalog_remove(self->components, target);
  component_release(target);
  return ok;
}

bool arrival_abandon(history *written, record_id marker, store *disk) {
  record_list doomed = history_all(written);
  memory_append(doomed.ids, doomed.count) = marker;
  status error;
  bool ok = !marker || store_write(disk, NULL, doomed.ids, doomed.count, NULL, &error);
  if (!ok) log_warning("an unfinished load stays on the disk: %s", error.message);
  free(doomed.ids);
  if (ok) history_clear(written);
  return ok;
}

void arrival_clear(arrival *self) {
  arrival_abandon(&self->earlier, self->marker, self->components->shared.disk);
  history_clear(&self->earlier);
  self->marker = 0;
}

void arrival_skip_generations(resources *shared, uint64_t copied) {
  enum { SKIPPED = 1000000 };
  uint64_t least = (copied / SKIPPED + 2) * SKIPPED;
  uint64_t last = shared->last_generation;
  while (last < least && !atomic_compare_exchange_weak(&shared->last_generation, &last, least)) {
  }
}

typedef struct remains {
  record_list generations, records;
} remains;

// A marker is listed before its commits. Records that cannot be read are catalog_load's to report.
static bool note_remains(void *context, record_id id, store_bytes manifest, status *error) {
  (void)error;
  remains *found = context;
  PbRecord *record = pb_record__unpack(NULL, manifest.size, manifest.data);
  if (record && record->kind_case == PB_RECORD__KIND_ARRIVING) {
    memory_append(found->generations.ids, found->generations.count) = record->generation;
  }
  if (record && record_list_has(&found->generations, record->generation)) {
    memory_append(found->records.ids, found->records.count) = id;
  }
  rpc_free(record);
  return true;
}

bool arrival_recover(store *disk, status *error) {
  remains found = {0};
  bool ok = store_list(disk, note_remains, &found, error) &&
            (!found.records.count ||
             store_write(disk, NULL, found.records.ids, found.records.count, NULL, error));
  free(found.generations.ids);
  free(found.records.ids);
  return ok;
}
