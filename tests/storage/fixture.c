#include "tests/storage/fixture.h"

#include <ftw.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/base/random.h"

uint8_t *fixture_bytes(recipe wanted) {
  size_t count = wanted.size / sizeof(uint64_t) + 1;
  uint64_t *words = memory_new(uint64_t, count);
  for (size_t i = 0; i < count; i++) words[i] = random_bits(wanted.seed, i);
  return (uint8_t *)words;
}

store *fixture_open(const char *folder) {
  store *opened;
  assert_ok((opened = store_open(folder, &error)));
  return opened;
}

bool fixture_replace(store *target, recipe wanted, record_id *id, status *error) {
  uint8_t *bytes = fixture_bytes(wanted);
  store_record record = {.manifest = {&wanted, sizeof wanted},
                         .arrays = &(store_bytes){bytes, wanted.size},
                         .array_count = 1,
                         .temporary = wanted.temporary};
  record_id old = *id;
  bool ok = store_write(target, &record, &old, 1, id, error);
  free(bytes);
  return ok;
}

bool fixture_verify(store *source, record_id id, recipe wanted, status *error) {
  buffer *array = store_read(source, id, 0, error);
  if (!array) return false;
  uint8_t *bytes = fixture_bytes(wanted);
  bool same = array->size == wanted.size && !memcmp(array->data, bytes, wanted.size);
  free(bytes);
  buffer_release(array);
  return same || status_fail(error, STATUS_INTERNAL, "wrong bytes were served");
}

static bool note_record(void *context, record_id id, store_bytes manifest, status *error) {
  inventory *found = context;
  if (found->count == ARRAY_LENGTH(found->ids) || manifest.size != sizeof(recipe)) {
    return status_fail(error, STATUS_INTERNAL, "an unexpected record was listed");
  }
  found->ids[found->count] = id;
  memcpy(&found->recipes[found->count++], manifest.data, manifest.size);
  return true;
}

bool fixture_list(store *source, inventory *found, status *error) {
  *found = (inventory){0};
  bool ok = store_list(source, note_record, found, error);
  for (size_t i = 0; ok && i < found->count; i++) {
    ok = fixture_verify(source, found->ids[i], found->recipes[i], error);
  }
  return ok;
}

static size_t counted_bytes;

static int count_file(const char *path, const struct stat *info, int kind) {
  (void)path;
  if (kind == FTW_F) counted_bytes += (size_t)info->st_size;
  return 0;
}

size_t fixture_disk_bytes(const char *folder) {
  counted_bytes = 0;
  ftw(folder, count_file, 8);
  return counted_bytes;
}
