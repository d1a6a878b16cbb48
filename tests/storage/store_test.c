#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "tests/storage/fixture.h"

static bool expect_manifest(void *context, record_id id, store_bytes manifest, status *error) {
  (void)id, (void)error;
  store_bytes *expected = context;
  assert_int_equal(manifest.size, expected->size);
  assert_true(!memcmp(manifest.data, expected->data, manifest.size));
  expected->data = NULL;
  return true;
}

static void round_trip(size_t manifest_size, size_t last_size) {
  const char *folder = check_scratch_path("new/store");
  uint8_t *bytes = fixture_bytes((recipe){1, 4 * MEBIBYTE});
  uint8_t *zeros = memory_new(uint8_t, 4 * MEBIBYTE);
  const size_t chunk = MEBIBYTE / 8;
  const store_bytes arrays[] = {{bytes, 0},         {bytes + 1, 1},         {bytes + 2, chunk - 1},
                                {bytes + 3, chunk}, {bytes + 4, chunk + 1}, {NULL, 3 * MEBIBYTE},
                                {NULL, 0},          {bytes + 5, last_size}};
  store_record record = {{bytes + 6, manifest_size}, arrays, ARRAY_LENGTH(arrays)};
  store *opened = fixture_open(folder);
  record_id id = 0;
  assert_ok(store_write(opened, &record, NULL, 0, &id, &error));
  store_close(opened);
  assert_true(fixture_disk_bytes(folder) < manifest_size + last_size + MEBIBYTE);

  opened = fixture_open(folder);
  assert_ok(store_list(opened, expect_manifest, &record.manifest, &error));
  assert_null(record.manifest.data);
  for (size_t i = 0; i < ARRAY_LENGTH(arrays); i++) {
    buffer *array;
    assert_ok((array = store_read(opened, id, i, &error)));
    assert_int_equal(array->size, arrays[i].size);
    assert_true(!memcmp(array->data, arrays[i].data ? arrays[i].data : zeros, array->size));
    buffer_release(array);
  }
  assert_refused(STATUS_INVALID, "no array 8", store_read(opened, id, 8, &error));
  assert_refused(STATUS_NOT_FOUND, "no such record", store_read(opened, id + 1, 0, &error));
  store_close(opened);
  free(zeros);
  free(bytes);
}

static void records_of_all_sizes_come_back(void **state) {
  (void)state;
  round_trip(0, 7);
  round_trip(100, 3 * MEBIBYTE + 1);
  round_trip(3 * MEBIBYTE, 7);
}

static void an_array_spans_several_files(void **state) {
  (void)state;
  const size_t size = 257 * MEBIBYTE;
  uint8_t *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(bytes != MAP_FAILED);
  for (size_t i = 0; i < size; i += MEBIBYTE / 4) memcpy(bytes + i, &i, sizeof i);
  const char *folder = check_scratch_path("store");
  store *opened = fixture_open(folder);
  store_record record = {.arrays = &(store_bytes){bytes, size}, .array_count = 1};
  record_id id = 0;
  buffer *array;
  assert_ok(store_write(opened, &record, NULL, 0, &id, &error));
  assert_uint_in_range(fixture_disk_bytes(folder), size, size + MEBIBYTE);
  assert_ok((array = store_read(opened, id, 0, &error)));
  assert_true(array->size == size && !memcmp(array->data, bytes, size));
  assert_ok(store_write(opened, NULL, &id, 1, NULL, &error));
  assert_true(fixture_disk_bytes(folder) < MEBIBYTE);
  buffer_release(array);
  store_close(opened);
  munmap(bytes, size);
}

static void removal_is_part_of_the_write_and_ids_only_rise(void **state) {
  (void)state;
  const char *folder = check_scratch_path("store");
  store *opened = fixture_open(folder);
  record_id ids[3] = {0};
  for (size_t i = 0; i < 3; i++) {
    assert_ok(
        fixture_replace(opened, (recipe){i, i % 2 ? SMALL_BYTES : LARGE_BYTES}, &ids[i], &error));
  }
  assert_true(0 < ids[0] && ids[0] < ids[1] && ids[1] < ids[2]);
  const record_id doomed[] = {ids[2], 999, ids[1], ids[2], UINT64_MAX};
  assert_ok(store_write(opened, NULL, doomed, ARRAY_LENGTH(doomed), NULL, &error));
  assert_refused(STATUS_NOT_FOUND, "no such record", store_read(opened, ids[1], 0, &error));
  store_close(opened);

  opened = fixture_open(folder);
  inventory found;
  assert_ok(fixture_list(opened, &found, &error));
  assert_true(found.count == 1 && found.ids[0] == ids[0]);
  assert_ok(fixture_replace(opened, (recipe){9, SMALL_BYTES}, &ids[0], &error));
  assert_ok(fixture_list(opened, &found, &error));
  assert_true(found.count == 1 && found.recipes[0].seed == 9 && found.ids[0] > ids[2]);
  store_close(opened);
}

static void temporary_records_last_until_the_next_opening(void **state) {
  (void)state;
  const recipe recipes[] = {{1, SMALL_BYTES, true}, {2, LARGE_BYTES, true}};
  for (size_t i = 0; i < ARRAY_LENGTH(recipes); i++) {
    const char *folder = check_scratch_path("store");
    store *opened = fixture_open(folder);
    record_id id = 0;
    inventory found;
    assert_ok(fixture_replace(opened, recipes[i], &id, &error));
    assert_ok(fixture_verify(opened, id, recipes[i], &error));
    assert_ok(fixture_list(opened, &found, &error));
    assert_int_equal(found.count, 0);
    store_close(opened);
    opened = fixture_open(folder);
    assert_refused(STATUS_NOT_FOUND, "no such record", store_read(opened, id, 0, &error));
    assert_true(fixture_disk_bytes(folder) < MEBIBYTE);
    store_close(opened);
  }
}

static void replaced_small_records_do_not_pile_up(void **state) {
  (void)state;
  const char *folder = check_scratch_path("store");
  store *opened = fixture_open(folder);
  record_id ids[8] = {0};
  for (size_t i = 0; i < 200; i++) {
    assert_ok(fixture_replace(opened, (recipe){i, MEBIBYTE / 2}, &ids[i % 8], &error));
  }
  const size_t limit = 40 * MEBIBYTE;
  for (int i = 0; i < 500 && fixture_disk_bytes(folder) > limit; i++) usleep(10000);
  assert_uint_in_range(fixture_disk_bytes(folder), 4 * MEBIBYTE, limit);
  store_close(opened);
}

static bool refuse_record(void *context, record_id id, store_bytes manifest, status *error) {
  (void)manifest;
  return store_write(context, NULL, &id, 1, NULL, error) &&
         status_fail(error, STATUS_CANCELLED, "enough");
}

static void a_visitor_may_use_the_store_and_stop(void **state) {
  (void)state;
  store *opened = fixture_open(check_scratch_path("store"));
  for (size_t i = 0; i < 2; i++) {
    assert_ok(fixture_replace(opened, (recipe){i, SMALL_BYTES}, &(record_id){0}, &error));
  }
  assert_refused(STATUS_CANCELLED, "enough", store_list(opened, refuse_record, opened, &error));
  inventory found;
  assert_ok(fixture_list(opened, &found, &error));
  assert_true(found.count == 1 && found.recipes[0].seed == 1);
  store_close(opened);
}

static void a_held_folder_is_refused_untouched(void **state) {
  (void)state;
  const char *folder = check_scratch_path("store");
  store *opened = fixture_open(folder);
  size_t before = fixture_disk_bytes(folder);
  assert_refused(STATUS_EXISTS, "in use", store_open(folder, &error));
  assert_int_equal(fixture_disk_bytes(folder), before);
  assert_ok(fixture_replace(opened, (recipe){1, LARGE_BYTES}, &(record_id){0}, &error));
  store_close(opened);
  store_close(fixture_open(folder));
}

static void refuse_folder_with(const char *name, const char *text, status_code code,
                               const char *message) {
  const char *folder = check_scratch_path("");
  char *path = memory_format("%s%s", folder, name);
  assert_ok(files_replace(path, text, strlen(text), &error));
  assert_refused(code, message, store_open(folder, &error));
  assert_refused(STATUS_INVALID, "not a folder", store_open(path, &error));
  assert_int_equal(fixture_disk_bytes(folder), strlen(text));
  assert_true(!unlink(path) && !rmdir(folder));
  free(path);
}

static void foreign_and_newer_folders_are_refused_untouched(void **state) {
  (void)state;
  refuse_folder_with("thesis.tex", "mine", STATUS_EXISTS, "thesis.tex");
  refuse_folder_with("CURRENT", "MANIFEST-000005\n", STATUS_EXISTS, "not a Weighpoint store");
  refuse_folder_with("WEIGHPOINT", "weighpoint store 2\n", STATUS_UNSUPPORTED, "format 2");
  refuse_folder_with("WEIGHPOINT", "a note", STATUS_DAMAGED, "WEIGHPOINT' is damaged");
}

typedef struct writer {
  pthread_t thread;
  store *target;
  recipe wanted;
  _Atomic record_id newest;
  atomic_bool done;
  status error;
} writer;

static void *keep_replacing(void *context) {
  writer *self = context;
  record_id id = 0;
  for (int i = 0; i < 25 && fixture_replace(self->target, self->wanted, &id, &self->error); i++) {
    self->newest = id;
  }
  self->done = true;
  return NULL;
}

static void readers_see_records_whole_or_gone(void **state) {
  (void)state;
  const char *folder = check_scratch_path("store");
  store *opened = fixture_open(folder);
  writer writers[4];
  for (size_t i = 0; i < 4; i++) {
    writers[i] =
        (writer){.target = opened, .wanted = {i, i % 2 ? MEBIBYTE / 2 : LARGE_BYTES, i / 2}};
    pthread_create(&writers[i].thread, NULL, keep_replacing, &writers[i]);
  }
  for (size_t turn = 0; !writers[0].done; turn++) {
    const writer *watched = &writers[turn % 4];
    status error;
    if (fixture_verify(opened, watched->newest, watched->wanted, &error)) continue;
    if (error.code != STATUS_NOT_FOUND) fail_msg("%s", error.message);
  }
  for (size_t i = 0; i < 4; i++) {
    pthread_join(writers[i].thread, NULL);
    assert_string_equal(writers[i].error.message, "");
    assert_ok(fixture_verify(opened, writers[i].newest, writers[i].wanted, &error));
  }
  store_close(opened);
  opened = fixture_open(folder);
  inventory found;
  assert_ok(fixture_list(opened, &found, &error));
  assert_int_equal(found.count, 2);
  store_close(opened);
}

static void *keep_reading(void *context) {
  writer *self = context;
  while (!self->done) buffer_release(store_read(self->target, self->newest, 0, &self->error));
  return NULL;
}

static void a_record_that_is_removed_during_a_read_leaves_the_disk(void **state) {
  (void)state;
  const char *folder = check_scratch_path("store");
  store *opened = fixture_open(folder);
  record_id kept = 0;
  assert_ok(fixture_replace(opened, (recipe){0, LARGE_BYTES}, &kept, &error));
  for (size_t round = 0; round < 20; round++) {
    writer reader = {.target = opened, .newest = kept};
    pthread_create(&reader.thread, NULL, keep_reading, &reader);
    record_id doomed = 0;
    assert_ok(fixture_replace(opened, (recipe){round, LARGE_BYTES}, &doomed, &error));
    assert_ok(store_write(opened, NULL, &doomed, 1, NULL, &error));
    reader.done = true;
    pthread_join(reader.thread, NULL);
    store_tidy(opened);
    assert_uint_in_range(fixture_disk_bytes(folder), LARGE_BYTES, LARGE_BYTES + MEBIBYTE);
  }
  store_close(opened);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_record_that_is_removed_during_a_read_leaves_the_disk),
      cmocka_unit_test(records_of_all_sizes_come_back),
      cmocka_unit_test(an_array_spans_several_files),
      cmocka_unit_test(removal_is_part_of_the_write_and_ids_only_rise),
      cmocka_unit_test(temporary_records_last_until_the_next_opening),
      cmocka_unit_test(replaced_small_records_do_not_pile_up),
      cmocka_unit_test(a_visitor_may_use_the_store_and_stop),
      cmocka_unit_test(a_held_folder_is_refused_untouched),
      cmocka_unit_test(foreign_and_newer_folders_are_refused_untouched),
      cmocka_unit_test(readers_see_records_whole_or_gone),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
