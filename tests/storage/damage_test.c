// Whatever happens to a store's files, it gives its newest records or says that it is damaged.
#include <glob.h>
#include <rocksdb/c.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/storage/fixture.h"

static const recipe survivors[] = {{1, SMALL_BYTES}, {4, LARGE_BYTES}, {5, SMALL_BYTES}};

// Record 1 ends up in a table, 4 in a file of its own, and 5 in the log, where it replaces 3.
static const char *make_store(void) {
  const char *folder = check_scratch_path("store");
  record_id large = 0, small = 0;
  store *opened = fixture_open(folder);
  assert_ok(fixture_replace(opened, survivors[0], &(record_id){0}, &error));
  assert_ok(fixture_replace(opened, (recipe){2, LARGE_BYTES}, &large, &error));
  assert_ok(fixture_replace(opened, (recipe){3, SMALL_BYTES}, &small, &error));
  store_close(opened);
  opened = fixture_open(folder);
  assert_ok(fixture_replace(opened, survivors[1], &large, &error));
  assert_ok(fixture_replace(opened, survivors[2], &small, &error));
  store_close(opened);
  return folder;
}

static bool is_reported(const char *folder) {
  status error;
  inventory found;
  store *opened = store_open(folder, &error);
  bool ok = opened && fixture_list(opened, &found, &error);
  store_close(opened);
  if (!ok && error.code != STATUS_DAMAGED && error.code != STATUS_UNSUPPORTED) {
    fail_msg("%s", error.message);
  }
  if (!ok) return true;
  assert_int_equal(found.count, ARRAY_LENGTH(survivors));
  assert_memory_equal(found.recipes, survivors, sizeof survivors);
  return false;
}

static glob_t find_files(const char *folder, const char *pattern) {
  char *path = memory_format("%s/%s", folder, pattern);
  glob_t files;
  assert_int_equal(glob(path, GLOB_BRACE, NULL, &files), 0);
  free(path);
  return files;
}

#define VITAL_FILES "{WEIGHPOINT,CURRENT,MANIFEST-*,*.log,*.sst}"

typedef enum harm { HARM_FLIP, HARM_CUT, HARM_REMOVE } harm;

static void copy_file(const char *path, const char *folder, const harm *kind, double place) {
  buffer *content;
  assert_ok((content = files_map(path, &error)));
  char *bytes = memory_copy(content->data, content->size);
  size_t size = content->size;
  size_t at = (size_t)(place * (double)size);
  if (kind && *kind == HARM_FLIP) bytes[at] = (char)(bytes[at] ^ 1 << at % 8);
  if (kind && *kind == HARM_CUT) size = at;
  char *target = memory_format("%s%s", folder, strrchr(path, '/'));
  if (!kind || *kind != HARM_REMOVE) {
    FILE *file = fopen(target, "wbe");
    assert_true(file && fwrite(bytes, 1, size, file) == size && !fclose(file));
  }
  free(target);
  free(bytes);
  buffer_release(content);
}

// Harms each file in turn, in copies of the store. Returns the share that was reported.
static double harm_each_file(harm kind, const char *pattern, int places) {
  const char *original = make_store();
  const char *copy = check_scratch_path("copy");
  glob_t files = find_files(original, VITAL_FILES);
  glob_t victims = find_files(original, pattern);
  size_t trials = victims.gl_pathc * (size_t)places;
  size_t reported = 0;
  for (size_t trial = 0; trial < trials; trial++) {
    assert_ok(files_remove_tree(copy, &error) && files_make_folder(copy, &error));
    for (size_t i = 0; i < files.gl_pathc; i++) {
      bool hit = !strcmp(files.gl_pathv[i], victims.gl_pathv[trial % victims.gl_pathc]);
      copy_file(files.gl_pathv[i], copy, hit ? &kind : NULL, random_uniform(3, trial));
    }
    bool first = is_reported(copy);
    assert_int_equal(is_reported(copy), first);
    reported += first;
  }
  globfree(&victims);
  globfree(&files);
  return (double)reported / (double)trials;
}

static void flipped_bits_are_never_served(void **state) {
  (void)state;
  assert_true(harm_each_file(HARM_FLIP, "{WEIGHPOINT,CURRENT,*.log}", 15) == 1);
  assert_true(harm_each_file(HARM_FLIP, "{MANIFEST-*,*.sst}", 25) > 0.5);
}

static void files_cut_short_are_not_taken_for_a_crash(void **state) {
  (void)state;
  assert_true(harm_each_file(HARM_CUT, VITAL_FILES, 8) > 0.9);
}

static void missing_files_are_reported(void **state) {
  (void)state;
  assert_true(harm_each_file(HARM_REMOVE, "{CURRENT,MANIFEST-*,*.log,*.sst}", 1) == 1);
}

// Puts one key's value under another, or deletes that one, with RocksDB's own checksums intact.
static void overwrite(const char *folder, store_bytes target, const store_bytes *source) {
  rocksdb_options_t *options = rocksdb_options_create();
  const rocksdb_options_t *const both[] = {options, options};
  rocksdb_column_family_handle_t *families[2];
  char *message = NULL;
  rocksdb_t *database = rocksdb_open_column_families(
      options, folder, 2, (const char *const[]){"default", "bulk"}, both, families, &message);
  assert_null(message);
  rocksdb_readoptions_t *reading = rocksdb_readoptions_create();
  rocksdb_writeoptions_t *writing = rocksdb_writeoptions_create();
  if (source) {
    size_t size;
    char *value = rocksdb_get(database, reading, source->data, source->size, &size, &message);
    assert_non_null(value);
    rocksdb_put(database, writing, target.data, target.size, value, size, &message);
    rocksdb_free(value);
  } else {
    rocksdb_delete(database, writing, target.data, target.size, &message);
  }
  assert_null(message);
  rocksdb_writeoptions_destroy(writing);
  rocksdb_readoptions_destroy(reading);
  for (int i = 0; i < 2; i++) rocksdb_column_family_handle_destroy(families[i]);
  rocksdb_close(database);
  rocksdb_options_destroy(options);
}

// The keys are spelled as docs/storage.md gives them.
static void misplaced_and_lost_values_are_reported(void **state) {
  (void)state;
  const store_bytes chunk_of_1 = {"c\0\0\0\0\0\0\0\1\0\0\0\1\0\0\0\0", 17};
  const store_bytes chunk_of_5 = {"c\0\0\0\0\0\0\0\5\0\0\0\1\0\0\0\0", 17};
  const store_bytes header_of_1 = {"r\0\0\0\0\0\0\0\1", 9};
  const char *folder = make_store();
  overwrite(folder, chunk_of_5, &chunk_of_1);
  overwrite(folder, chunk_of_1, NULL);
  store *opened = fixture_open(folder);
  assert_refused(STATUS_DAMAGED, "checksum", store_read(opened, 5, 0, &error));
  assert_refused(STATUS_DAMAGED, "chunk is missing", store_read(opened, 1, 0, &error));
  assert_ok(fixture_verify(opened, 4, survivors[1], &error));
  store_close(opened);
  overwrite(folder, header_of_1, NULL);
  assert_refused(STATUS_DAMAGED, "records are lost", store_open(folder, &error));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(flipped_bits_are_never_served),
      cmocka_unit_test(files_cut_short_are_not_taken_for_a_crash),
      cmocka_unit_test(missing_files_are_reported),
      cmocka_unit_test(misplaced_and_lost_values_are_reported),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
