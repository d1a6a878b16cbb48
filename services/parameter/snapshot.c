#include "services/parameter/snapshot.h"

#include <stdlib.h>
#include <time.h>

#include "services/base/memory.h"
#include "services/rpc/message.h"

void snapshot_clear(snapshot *self) {
  state_release(self->state);
  self->state = NULL;
  stash_list_clear(&self->stashes);
}

static PbCommitRecord__Stash *describe_stash(const stash *item) {
  PbView view = view_to_message(&item->view);
  PbDeclaredStash declared = PB_DECLARED_STASH__INIT;
  declared.view = &view;
  declared.until_version = item->until_version;
  PbCommitRecord__Stash message = PB_COMMIT_RECORD__STASH__INIT;
  message.version = item->version;
  message.declared = &declared;
  return rpc_copy(&message);
}

PbRecord *snapshot_manifest(const snapshot *self, const char *component, uint64_t generation,
                            const PbCommitOptions *options) {
  PbCommitInfo info = PB_COMMIT_INFO__INIT;
  info.version = self->state->version;
  info.tag = options && options->label_case ? options->tag : info.version;
  info.automatic = !options;
  info.keep = options && options->keep;
  info.unix_seconds = time(NULL);
  if (options) info.metadata = options->metadata;

  PbCommitRecord commit = PB_COMMIT_RECORD__INIT;
  commit.info = &info;
  commit.definition = self->state->definition->message;
  commit.skipped_steps = self->state->skipped_steps;
  for (size_t i = 0; i < self->stashes.count; i++) {
    memory_append(commit.stashes, commit.n_stashes) = describe_stash(&self->stashes.items[i]);
  }

  PbRecord record = PB_RECORD__INIT;
  record.component = (char *)component;
  record.generation = generation;
  record.kind_case = PB_RECORD__KIND_COMMIT;
  record.commit = &commit;
  PbRecord *copy = rpc_copy(&record);
  for (size_t i = 0; i < commit.n_stashes; i++) rpc_free(commit.stashes[i]);
  free((void *)commit.stashes);
  return copy;
}

bool snapshot_write(const snapshot *self, const PbRecord *manifest, store *disk,
                    const record_id *remove, size_t remove_count, record_id *id, status *error) {
  size_t count = self ? STATE_ARRAYS + self->stashes.count : 0;
  store_bytes *arrays = memory_new(store_bytes, count);
  paging pass = {0};
  for (size_t i = 0; i < count; i++) {
    paged *array =
        i < STATE_ARRAYS ? self->state->arrays[i] : self->stashes.items[i - STATE_ARRAYS].content;
    bool zeros = i == STATE_MOMENTS && paged_is_zeros(array);
    arrays[i] = (store_bytes){zeros ? NULL : paging_read(&pass, array), array->size};
  }
  store_record record = {.arrays = arrays, .array_count = count, .feed = paging_feed(&pass)};
  uint8_t *bytes = rpc_pack(manifest, &record.manifest.size);
  record.manifest.data = bytes;
  bool ok = store_write(disk, &record, remove, remove_count, id, error);
  free(bytes);
  free(arrays);
  return paging_end(&pass, ok, error);
}

bool snapshot_read_stash(pager *room, record_id id, size_t array, const definition *shape,
                         stash item, stash_list *list, status *error) {
  item.content =
      paged_yielding(paged_load(room, id, array, stash_bytes(shape, item.view.type), error));
  if (!item.content) return false;
  stash_list_add(list, &item);
  paged_release(item.content);
  return true;
}

static paged *read_counters(store *disk, record_id id, size_t size, status *error) {
  buffer *bytes = store_read(disk, id, STATE_COUNTERS, error);
  if (bytes && bytes->size == size) return paged_wrap(bytes, bytes->data, size);
  if (bytes)
    status_set(error, STATUS_DAMAGED, "its counters have %zu bytes, not %zu", bytes->size, size);
  buffer_release(bytes);
  return NULL;
}

static bool read_stash(pager *room, record_id id, const PbCommitRecord__Stash *message,
                       snapshot *result, status *error) {
  if (!message->declared) return status_fail(error, STATUS_DAMAGED, "a stash is not described");
  stash item = {.version = message->version, .until_version = message->declared->until_version};
  return view_from_message(message->declared->view, &item.view, error) &&
         snapshot_read_stash(room, id, STATE_ARRAYS + result->stashes.count,
                             result->state->definition, item, &result->stashes, error);
}

bool snapshot_read(pager *room, record_id id, const PbCommitRecord *commit, snapshot *result,
                   status *error) {
  *result = (snapshot){0};
  definition *shape = definition_create(commit->definition, error);
  if (!shape) return false;
  state *restored = result->state = state_create_empty(shape);
  definition_release(shape);
  restored->version = commit->info->version;
  restored->skipped_steps = commit->skipped_steps;
  for (state_array i = 0; i < STATE_ARRAYS; i++) {
    size_t size = state_array_bytes(restored->definition, i);
    bool is_left = state_leaves_array(restored->definition, i, room);
    restored->arrays[i] =
        i == STATE_COUNTERS ? read_counters(room->disk, id, size, error)
                            : (is_left ? paged_load_stored : paged_load)(room, id, i, size, error);
    if (!restored->arrays[i]) return false;
  }
  for (size_t i = 0; i < commit->n_stashes; i++) {
    if (!read_stash(room, id, commit->stashes[i], result, error)) return false;
  }
  return true;
}
