#include "services/base/files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "tests/support/check.h"

static void assert_holds(const char *path, const char *text) {
  buffer *content;
  assert_ok((content = files_map(path, &error)));
  assert_true(content->size == strlen(text) && !memcmp(content->data, text, content->size));
  buffer_release(content);
}

static void a_file_is_replaced_whole_or_not_at_all(void **state) {
  (void)state;
  const char *path = check_scratch_path("file");
  char *draft = memory_format("%s.partial", path);
  assert_ok(files_replace(path, "", 0, &error));
  assert_holds(path, "");
  assert_ok(files_replace(path, "longer", 6, &error) && files_replace(path, "new", 3, &error));
  assert_holds(path, "new");
  assert_false(files_exist(draft));
  assert_ok(files_make_folder(draft, &error));
  assert_refused(STATUS_INVALID, path, files_replace(path, "newer", 5, &error));
  assert_holds(path, "new");
  free(draft);
}

static void only_regular_files_are_mapped(void **state) {
  (void)state;
  const char *path = check_scratch_path("pipe");
  assert_refused(STATUS_NOT_FOUND, path, files_map(path, &error));
  assert_int_equal(mkfifo(path, 0600), 0);
  assert_refused(STATUS_INVALID, "not a regular file", files_map(path, &error));
  assert_refused(STATUS_INVALID, "not a regular file", files_map(check_scratch_path(""), &error));
}

static void a_full_disk_is_named(void **state) {
  (void)state;
  int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
  if (full < 0) skip();
  assert_refused(STATUS_EXHAUSTED, "'log': No space", files_write_all(full, "x", 1, "log", &error));
  close(full);
}

static void folders_are_made_with_their_parents(void **state) {
  (void)state;
  const char *folder = check_scratch_path("a//b/c/");
  assert_ok(files_make_folder(folder, &error) && files_make_folder(folder, &error));
  assert_true(files_exist(folder));
  const char *file = check_scratch_path("file");
  assert_ok(files_replace(file, "", 0, &error));
  assert_refused(STATUS_INVALID, "not a folder", files_make_folder(file, &error));
  assert_refused(STATUS_INVALID, "not a folder", files_make_folder("", &error));
}

static void removing_a_tree_follows_no_links(void **state) {
  (void)state;
  const char *tree = check_scratch_path("tree");
  const char *outside = check_scratch_path("outside");
  char *kept = memory_format("%s/kept", outside);
  char *link = memory_format("%s/link", tree);
  assert_ok(files_make_folder(tree, &error) && files_make_folder(kept, &error));
  assert_int_equal(symlink(outside, link), 0);
  assert_ok(files_remove_tree(tree, &error) && files_remove_tree(tree, &error));
  assert_true(!files_exist(tree) && files_exist(kept));
  free(link);
  free(kept);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_file_is_replaced_whole_or_not_at_all),
      cmocka_unit_test(only_regular_files_are_mapped),
      cmocka_unit_test(a_full_disk_is_named),
      cmocka_unit_test(folders_are_made_with_their_parents),
      cmocka_unit_test(removing_a_tree_follows_no_links),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
