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

// Stops at the first element that is not, which in a state that has stepped is the first.
static bool is_all_zeros(const buffer *floats) {
  const uint32_t *bits = floats->data;
  for (size_t i = 0; i < floats->size / sizeof *bits; i++) {
    if (bits[i]) return false;
  }
  return true;
}

bool snapshot_write(const snapshot *self, const PbRecord *manifest, store *disk,
                    const record_id *remove, size_t remove_count, record_id *id, status *error) {
  size_t count = self ? STATE_ARRAYS + self->stashes.count : 0;
  buffer **held = memory_new(buffer *, count);
  store_bytes *arrays = memory_new(store_bytes, count);
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    held[i] = i < STATE_ARRAYS
                  ? buffer_retain(self->state->arrays[i])
                  : stash_content_load(self->stashes.items[i - STATE_ARRAYS].content, error);
    ok = held[i] != NULL;
    if (!ok) break;
    bool zeros = i == STATE_MOMENTS && is_all_zeros(held[i]);
    arrays[i] = (store_bytes){zeros ? NULL : held[i]->data, held[i]->size};
  }
  store_record record = {.arrays = arrays, .array_count = count};
  uint8_t *bytes = rpc_pack(manifest, &record.manifest.size);
  record.manifest.data = bytes;
  ok = ok && store_write(disk, &record, remove, remove_count, id, error);
  for (size_t i = 0; i < count; i++) buffer_release(held[i]);
  free(bytes);
  free(arrays);
  free((void *)held);
  return ok;
}

buffer *snapshot_read_array(store *disk, record_id id, size_t array, size_t size, status *error) {
  buffer *bytes = store_read(disk, id, array, error);
  if (!bytes || bytes->size == size) return bytes;
  status_set(error, STATUS_DAMAGED, "array %zu has %zu bytes, not %zu", array, bytes->size, size);
  buffer_release(bytes);
  return NULL;
}

bool snapshot_read_stash(store *disk, record_id id, size_t array, const definition *shape,
                         stash item, stash_list *list, status *error) {
  size_t size = (size_t)shape->tensors.elements * dtype_size(item.view.type);
  buffer *bytes = snapshot_read_array(disk, id, array, size, error);
  if (!bytes) return false;
  item.content = stash_content_create(bytes);
  stash_list_add(list, &item);
  stash_content_release(item.content);
  return true;
}

static bool read_stash(store *disk, record_id id, const PbCommitRecord__Stash *message,
                       snapshot *result, status *error) {
  if (!message->declared) return status_fail(error, STATUS_DAMAGED, "a stash is not described");
  stash item = {.version = message->version, .until_version = message->declared->until_version};
  return view_from_message(message->declared->view, &item.view, error) &&
         snapshot_read_stash(disk, id, STATE_ARRAYS + result->stashes.count,
                             result->state->definition, item, &result->stashes, error);
}

bool snapshot_read(store *disk, record_id id, const PbCommitRecord *commit, snapshot *result,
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
    restored->arrays[i] = snapshot_read_array(disk, id, i, size, error);
    if (!restored->arrays[i]) return false;
  }
  for (size_t i = 0; i < commit->n_stashes; i++) {
    if (!read_stash(disk, id, commit->stashes[i], result, error)) return false;
  }
  return true;
}
