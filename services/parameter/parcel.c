#include "services/parameter/parcel.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "services/base/memory.h"
#include "services/rpc/message.h"

enum { MAX_ARRAYS = STATE_ARRAYS + STASH_MAX_COUNT };

// A parcel is a row of pieces, each followed by a checksum that also covers its place.
typedef struct cursor {
  parcel_stream stream;
  struct {
    origin name;
    uint64_t piece;
  } place;
} cursor;

static uint64_t next_checksum(cursor *self, const void *bytes, size_t size) {
  uint64_t seed = XXH3_64bits(&self->place, sizeof self->place);
  self->place.piece++;
  return XXH3_64bits_withSeed(bytes, size, seed);
}

static bool put(cursor *self, const void *bytes, size_t size, status *error) {
  uint64_t checksum = next_checksum(self, bytes, size);
  struct iovec pieces[] = {{(void *)bytes, size}, {&checksum, sizeof checksum}};
  return self->stream.move(self->stream.context, (rpc_data){pieces, 2}, error);
}

static bool get(cursor *self, void *bytes, size_t size, status *error) {
  uint64_t checksum;
  struct iovec pieces[] = {{bytes, size}, {&checksum, sizeof checksum}};
  return self->stream.move(self->stream.context, (rpc_data){pieces, 2}, error) &&
         (checksum == next_checksum(self, bytes, size) ||
          status_fail(error, STATUS_DAMAGED, "it fails its checksum"));
}

typedef struct opening {
  uint64_t manifest_bytes, array_count;
} opening;

static bool put_array(cursor *self, const store_hold *record, size_t array, status *error) {
  bool ok = true;
  for (size_t i = 0; ok && i < store_block_count(store_hold_array_size(record, array)); i++) {
    buffer *block = store_hold_read(record, array, i, error);
    ok = block && put(self, block->data, block->size, error);
    buffer_release(block);
  }
  return ok;
}

bool parcel_write(const store_hold *record, origin name, parcel_stream target, status *error) {
  cursor self = {target, {name}};
  store_bytes manifest = store_hold_manifest(record);
  opening counts = {manifest.size, store_hold_array_count(record)};
  uint64_t *sizes = memory_new(uint64_t, counts.array_count);
  for (size_t i = 0; i < counts.array_count; i++) sizes[i] = store_hold_array_size(record, i);
  bool ok = put(&self, &counts, sizeof counts, error) &&
            put(&self, sizes, counts.array_count * sizeof *sizes, error) &&
            put(&self, manifest.data, manifest.size, error);
  for (size_t i = 0; ok && i < counts.array_count; i++) ok = put_array(&self, record, i, error);
  free(sizes);
  return ok;
}

static bool is_as_ordered(const PbRecord *record, const parcel_order *order) {
  if (!record || record->kind_case != order->kind) return false;
  return !strcmp(record->component, order->component) &&
         (order->kind == PB_RECORD__KIND_COMMIT ? record->commit->info != NULL
                                                : replay_accepts(record));
}

static PbRecord *get_manifest(cursor *self, size_t size, const parcel_order *order, status *error) {
  buffer *bytes = buffer_create(size, error);
  PbRecord *record = NULL;
  if (bytes && get(self, bytes->data, size, error)) {
    record = pb_record__unpack(NULL, size, bytes->data);
    if (is_as_ordered(record, order)) {
      PbOrigin name = origin_to_message(order->name);
      rpc_free(record->origin);
      record->origin = rpc_copy(&name);
    } else {
      status_set(error, STATUS_DAMAGED, "it is not the record that was asked for");
      rpc_free(record);
      record = NULL;
    }
  }
  buffer_release(bytes);
  return record;
}

static bool get_array(cursor *self, paged *array, status *error) {
  paging pass = {0};
  char *start = paging_write(&pass, array);
  bool ok = true;
  for (size_t i = 0; ok && i < store_block_count(array->size); i++) {
    char *block = start + i * STORE_BLOCK_BYTES;
    size_t size = store_block_size(array->size, i);
    ok = feed_fetch(paging_feed(&pass), block, size, error) && get(self, block, size, error);
  }
  return paging_end(&pass, ok, error);
}

static bool store_arrays(cursor *self, const uint64_t *sizes, size_t count, pager *room,
                         stored_record *result, status *error) {
  store_bytes *arrays = memory_new(store_bytes, count);
  paging pass = {0};
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    paged *array = paged_create(room, sizes[i], error);
    ok = array && get_array(self, array, error);
    if (ok) arrays[i] = (store_bytes){paging_read(&pass, array), sizes[i]};
    paged_release(array);
  }
  store_record record = {.arrays = arrays, .array_count = count, .feed = paging_feed(&pass)};
  uint8_t *manifest = rpc_pack(result->record, &record.manifest.size);
  record.manifest.data = manifest;
  ok = ok && store_write(room->disk, &record, NULL, 0, &result->id, error);
  free(manifest);
  free(arrays);
  return paging_end(&pass, ok, error);
}

bool parcel_store(parcel_stream source, const parcel_order *order, pager *room,
                  stored_record *result, status *error) {
  *result = (stored_record){0};
  cursor self = {source, {order->name}};
  opening counts;
  if (!get(&self, &counts, sizeof counts, error)) return false;
  if (counts.array_count > MAX_ARRAYS) {
    return status_fail(error, STATUS_DAMAGED, "it has more arrays than any record");
  }
  uint64_t *sizes = memory_new(uint64_t, counts.array_count);
  if (get(&self, sizes, counts.array_count * sizeof *sizes, error)) {
    result->record = get_manifest(&self, counts.manifest_bytes, order, error);
  }
  bool ok = result->record && store_arrays(&self, sizes, counts.array_count, room, result, error);
  free(sizes);
  return ok;
}
