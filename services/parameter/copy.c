#include "services/parameter/copy.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/parameter/arrival.h"
#include "services/parameter/commit.h"
#include "services/parameter/logbook.h"
#include "services/rpc/message.h"

static origin origin_of(const history_commit *commit) {
  return origin_from_message(commit->record->origin);
}

static const history_commit *find_commit(const history *past, const PbOrigin *name) {
  for (const history_commit *each = past->commits; each < past->commits + past->count; each++) {
    if (origin_equal(origin_of(each), origin_from_message(name))) return each;
  }
  return NULL;
}

static bool fetch_commits(copier *self, const component *target, const PbInventory *wanted,
                          status *error) {
  PbRecord marker = PB_RECORD__INIT;
  marker.component = wanted->component;
  marker.kind_case = PB_RECORD__KIND_COPYING;
  marker.copying = true;
  store *disk = self->components->shared.disk;
  for (size_t i = 0; i < wanted->n_commits; i++) {
    const PbOrigin *name = wanted->commits[i];
    if (find_commit(&target->history, name) || find_commit(&self->fetched, name)) continue;
    if (!self->marker && !snapshot_write(NULL, &marker, disk, NULL, 0, &self->marker, error)) {
      return false;
    }
    parcel_order order = {origin_from_message(name), wanted->component, PB_RECORD__KIND_COMMIT};
    stored_record stored = {0};
    if (!self->fetch(self->source, &order, &stored, error)) {
      rpc_free(stored.record);
      return false;
    }
    history_add(&self->fetched, stored.id, stored.record);
  }
  return true;
}

// Whether the state, which the same run of the source led to, is that commit's or further on.
static bool has_passed(const copier *self, component *target, const history_commit *current,
                       uint64_t generation) {
  pthread_mutex_lock(&target->lock);
  bool is_at_it =
      current->id == target->history.current && target->changes == target->stored_changes;
  bool is_past_it = target->state && definition_is_durable(target->state->definition) &&
                    target->generation == generation && current->record->generation == generation &&
                    target->state->version >= history_info(current)->version &&
                    inventory_newest_copied(target).epoch == self->epoch;
  pthread_mutex_unlock(&target->lock);
  return is_at_it || is_past_it;
}

// Those that a newer commit stands in for. Other kept ones wait for copy_release.
static void list_replaced(const copier *self, const history *past, const PbInventory *wanted,
                          record_list *result) {
  for (const history_commit *each = past->commits; each < past->commits + past->count; each++) {
    if (inventory_has_commit(wanted, origin_of(each))) continue;
    const PbCommitInfo *info = history_info(each);
    const history_commit *successor = history_find_tag(&self->fetched, &info->tag);
    bool is_taken = successor && !history_info(successor)->automatic;
    if (!info->keep || is_taken) memory_append(result->ids, result->count) = each->id;
  }
}

// With a new state the log goes too, since generations of different stores may have one number.
static record_list list_obsolete(const copier *self, component *target, const PbInventory *wanted,
                                 bool with_log) {
  record_list result = {0};
  if (self->marker) memory_append(result.ids, result.count) = self->marker;
  if (target->history.head) memory_append(result.ids, result.count) = target->history.head;
  list_replaced(self, &target->history, wanted, &result);
  list_replaced(self, &self->fetched, wanted, &result);
  pthread_mutex_lock(&target->lock);
  for (size_t i = 0; with_log && i < target->log_count; i++) {
    memory_append(result.ids, result.count) = target->log[i].id;
  }
  pthread_mutex_unlock(&target->lock);
  return result;
}

// `content` has no state if the component keeps its own.
static void publish(copier *self, component *target, stored_record head,
                    const record_list *obsolete, snapshot *content) {
  uint64_t generation = head.record->generation;
  status absent;
  pthread_mutex_lock(&target->lock);
  if (target->state) component_await(target, CLAIM_BOTH, 0, NULL, &absent);
  for (size_t i = 0; i < self->fetched.count; i++) {
    history_add(&target->history, self->fetched.commits[i].id,
                rpc_copy(self->fetched.commits[i].record));
  }
  history_remove(&target->history, obsolete);
  history_add(&target->history, head.id, rpc_copy(head.record));
  if (content->state) {
    component_install(target, content, generation);
    for (size_t i = 0; i < target->log_count; i++) target->log[i].generation = 0;
  }
  target->generation = generation;
  target->changes++;
  const history_commit *current = history_find(&target->history, target->history.current);
  if (history_info(current)->version == target->state->version) {
    target->stored_changes = target->changes;
  }
  pthread_cond_broadcast(&target->changed);
  pthread_mutex_unlock(&target->lock);
  history_clear(&self->fetched);
  self->marker = 0;
}

static bool go_to_current(copier *self, component *target, const PbInventory *wanted,
                          status *error) {
  const history_commit *current = find_commit(&target->history, wanted->current);
  if (!current) current = find_commit(&self->fetched, wanted->current);
  bool is_there =
      current->id == target->history.current && target->generation == wanted->generation;
  if (is_there && !self->marker) return true;

  resources *shared = target->shared;
  PbRecord record = PB_RECORD__INIT;
  record.component = target->name;
  record.generation = wanted->generation;
  record.kind_case = PB_RECORD__KIND_HEAD;
  record.head = current->id;
  stored_record head = {.record = &record};
  bool keeps_state = is_there || has_passed(self, target, current, wanted->generation);
  record_list obsolete = list_obsolete(self, target, wanted, !keeps_state);
  snapshot content = {0};
  bool ok =
      (keeps_state ||
       snapshot_read(&shared->room, current->id, current->record->commit, &content, error)) &&
      snapshot_write(NULL, &record, shared->disk, obsolete.ids, obsolete.count, &head.id, error);
  if (ok) publish(self, target, head, &obsolete, &content);
  if (ok) shared->last_generation = MAXIMUM(shared->last_generation, wanted->generation);
  snapshot_clear(&content);
  free(obsolete.ids);
  return ok;
}

// It is noted once it is applied, or a sweep would take it for a step that has failed.
static bool take_step(const copier *self, component *target, const PbOrigin *name, status *error) {
  parcel_order order = {origin_from_message(name), target->name, PB_RECORD__KIND_STEP};
  stored_record stored = {0};
  bool ok = self->fetch(self->source, &order, &stored, error) &&
            replay_step(target, stored.id, stored.record->step, error);
  pthread_mutex_lock(&target->lock);
  if (stored.id) logbook_note(target, stored.id, stored.record);
  pthread_mutex_unlock(&target->lock);
  rpc_free(stored.record);
  return ok;
}

bool copy_update(copier *self, const PbInventory *wanted, status *error) {
  component *target = catalog_find(self->components, wanted->component, error);
  if (!target) target = catalog_reserve(self->components, wanted->component, error);
  if (!target) return false;
  bool ok =
      fetch_commits(self, target, wanted, error) && go_to_current(self, target, wanted, error);
  uint64_t version;
  if (!component_version(target, &version)) catalog_remove(self->components, target);
  for (size_t i = 0; ok && i < wanted->n_steps; i++) {
    uint64_t made = wanted->version - wanted->n_steps + 1 + i;
    ok = made <= version || take_step(self, target, wanted->steps[i], error);
  }
  component_release(target);
  return ok;
}

bool copy_abandon(copier *self) {
  if (arrival_abandon(&self->fetched, self->marker, self->components->shared.disk))
    self->marker = 0;
  return !self->marker;
}

bool copy_release(catalog *components, const PbInventory *wanted, status *error) {
  component *target = catalog_find(components, wanted->component, error);
  if (!target) return true;
  PbReleaseRequest request = PB_RELEASE_REQUEST__INIT;
  const history *past = &target->history;
  for (const history_commit *each = past->commits; each < past->commits + past->count; each++) {
    if (inventory_has_commit(wanted, origin_of(each))) continue;
    memory_append(request.commits, request.n_commits) = history_info(each)->tag;
  }
  bool ok = wanted->n_commits ? commit_release(target, &request, NULL, error)
                              : commit_delete(target, 0, NULL, error);
  if (ok && !wanted->n_commits) catalog_remove(components, target);
  free(request.commits);
  component_release(target);
  return ok;
}

typedef struct remains {
  char *component;  // of the last marker
  record_list records;
} remains;

static bool note_remains(void *context, record_id id, store_bytes manifest, status *error) {
  (void)error;
  remains *found = context;
  PbRecord *record = pb_record__unpack(NULL, manifest.size, manifest.data);
  if (!record) return true;
  bool is_marker = record->kind_case == PB_RECORD__KIND_COPYING;
  if (is_marker) {
    free(found->component);
    found->component = memory_string(record->component);
  }
  if (is_marker || (record->kind_case == PB_RECORD__KIND_COMMIT && found->component &&
                    !strcmp(found->component, record->component))) {
    memory_append(found->records.ids, found->records.count) = id;
  }
  rpc_free(record);
  return true;
}

bool copy_recover(store *disk, status *error) {
  remains found = {0};
  bool ok = store_list(disk, note_remains, &found, error) &&
            (!found.records.count ||
             store_write(disk, NULL, found.records.ids, found.records.count, NULL, error));
  free(found.component);
  free(found.records.ids);
  return ok;
}
