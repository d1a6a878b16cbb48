#include "services/parameter/arrival.h"

#include <inttypes.h>
#include <stdlib.h>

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

// It needs the lock, and takes the record.
static void publish(arrival *self, component *target, cargo *present, history_commit commit) {
  for (size_t i = 0; i < self->earlier.count; i++) {
    history_add(&target->history, self->earlier.commits[i].id, self->earlier.commits[i].record);
  }
  self->earlier.count = 0;
  self->marker = 0;
  history_add(&target->history, commit.id, commit.record);
  component_install(target, &present->content, commit.record->generation);
  for (size_t i = 0; i < present->leased.count; i++) {
    stash item = present->leased.items[i];
    item.expires_at = clock_seconds() + item.lease_seconds;
    stash_list_add(&target->stashes, &item);
  }
  target->stored_changes = ++target->changes;
  target->committed_at = clock_seconds();
  target->commit_error.code = STATUS_OK;
}

static bool replace(arrival *self, component *target, bool is_new, cargo *present,
                    const PbCommitInfo *info, status *error) {
  pthread_mutex_lock(&target->lock);
  bool ok = is_new || await_turn(self, target, info->version, error);
  component_begin(target, ok ? CLAIM_BOTH : CLAIM_NONE);
  if (!ok) return false;
  resources *shared = target->shared;
  history_commit commit = {0, record_of(self, &present->content, info, ++shared->last_generation)};
  record_list obsolete = list_obsolete(self, &target->history, info);
  ok = snapshot_write(&present->content, commit.record, shared->disk, obsolete.ids, obsolete.count,
                      &commit.id, error);
  component_end(target, CLAIM_BOTH);
  if (ok) {
    history_remove(&target->history, &obsolete);
    publish(self, target, present, commit);
  } else {
    rpc_free(commit.record);
  }
  pthread_mutex_unlock(&target->lock);
  free(obsolete.ids);
  return ok;
}

static void log_leased(component *target, const cargo *present) {
  buffer *const *arrays = present->arrays + present->array_count - present->leased.count;
  for (size_t i = 0; i < present->leased.count; i++) {
    status error;
    if (logbook_write_stash(target, present->leased.items[i].id, arrays[i]->data, &error)) continue;
    log_line("a stash of '%s' would not survive a restart: %s", target->name, error.message);
  }
}

bool arrival_complete(arrival *self, cargo *present, const PbCommitInfo *info, status *error) {
  component *target = catalog_find(self->components, self->name, error);
  bool is_new = !target;
  if (is_new) target = catalog_reserve(self->components, self->name, error);
  if (!target) return false;
  bool ok = replace(self, target, is_new, present, info, error);
  if (ok) log_leased(target, present);
  if (!ok && is_new) catalog_remove(self->components, target);
  component_release(target);
  return ok;
}

void arrival_clear(arrival *self) {
  record_list written = history_all(&self->earlier);
  memory_append(written.ids, written.count) = self->marker;
  status error;
  if (self->marker &&
      !store_write(self->components->shared.disk, NULL, written.ids, written.count, NULL, &error)) {
    log_line("an unfinished load stays on the disk until the next start: %s", error.message);
  }
  free(written.ids);
  history_clear(&self->earlier);
  self->marker = 0;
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
