#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "tests/storage/fixture.h"

static bool has_private_mounts;

static bool write_setting(const char *path, const char *format, unsigned value) {
  FILE *file = fopen(path, "we");
  if (!file) return false;
  fprintf(file, format, value);
  return fclose(file) == 0;
}

// Only a process with one thread may do this.
static bool make_mounts_private(void) {
  unsigned user = getuid(), group = getgid();
  return !unshare(CLONE_NEWUSER | CLONE_NEWNS) &&
         write_setting("/proc/self/setgroups", "deny", 0) &&
         write_setting("/proc/self/uid_map", "0 %u 1", user) &&
         write_setting("/proc/self/gid_map", "0 %u 1", group);
}

static void assert_holds_only(store *opened, uint64_t seed) {
  inventory found;
  assert_ok(fixture_list(opened, &found, &error));
  assert_true(found.count == 1 && found.recipes[0].seed == seed);
}

// Returns a nameless file that takes all the room until it is closed.
static int fill_disk(const char *disk) {
  static const char page[4096];
  int filler = open(disk, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
  assert_true(filler >= 0);
  while (write(filler, page, sizeof page) > 0) continue;
  return filler;
}

static void work_goes_on_once_there_is_room(void **state) {
  (void)state;
  const char *disk = check_scratch_path("");
  if (!has_private_mounts || mount("tmpfs", disk, "tmpfs", 0, "size=32m")) {
    print_message("this user may not mount a small tmpfs\n");
    skip();
  }
  store *opened = fixture_open(disk);
  record_id id = 0, spill_id = 0;
  const recipe spill = {7, SMALL_BYTES, true};
  assert_ok(fixture_replace(opened, spill, &spill_id, &error));
  assert_ok(fixture_replace(opened, (recipe){0, LARGE_BYTES}, &id, &error));
  assert_refused(STATUS_EXHAUSTED, "MB are free",
                 fixture_replace(opened, (recipe){9, 32 * MEBIBYTE}, &id, &error));
  for (uint64_t seed = 1; seed <= 4; seed++) {
    int filler = fill_disk(disk);
    const size_t sizes[] = {10 * SMALL_BYTES, LARGE_BYTES, 10 * SMALL_BYTES};
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
      assert_refused(STATUS_EXHAUSTED, "No space left",
                     fixture_replace(opened, (recipe){9, sizes[i]}, &id, &error));
      assert_holds_only(opened, seed - 1);
    }
    close(filler);
    assert_ok(fixture_replace(opened, (recipe){seed, sizes[seed % 2]}, &id, &error));
    assert_ok(fixture_verify(opened, spill_id, spill, &error));
  }
  store_close(opened);
  int filler = fill_disk(disk);
  assert_refused(STATUS_EXHAUSTED, "No space left", store_open(disk, &error));
  close(filler);
  opened = fixture_open(disk);
  assert_holds_only(opened, 4);
  store_close(opened);
  assert_int_equal(umount(disk), 0);
}

// A limit on file sizes needs no privilege, and strikes in the middle of a file.
static void a_write_that_breaks_off_leaves_nothing(void **state) {
  (void)state;
  const char *folder = check_scratch_path("store");
  store *opened = fixture_open(folder);
  record_id id = 0;
  assert_ok(fixture_replace(opened, (recipe){1, SMALL_BYTES}, &id, &error));
  signal(SIGXFSZ, SIG_IGN);
  struct rlimit usual;
  getrlimit(RLIMIT_FSIZE, &usual);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){MEBIBYTE / 2, usual.rlim_max});
  status large, small;
  bool accepted = fixture_replace(opened, (recipe){2, LARGE_BYTES}, &id, &large);
  size_t bytes_left = fixture_disk_bytes(folder);
  accepted |= fixture_replace(opened, (recipe){3, MEBIBYTE * 3 / 4}, &id, &small);
  setrlimit(RLIMIT_FSIZE, &usual);
  assert_true(!accepted && large.code == STATUS_EXHAUSTED && small.code == STATUS_EXHAUSTED);
  assert_true(bytes_left < MEBIBYTE / 4);
  assert_holds_only(opened, 1);
  assert_ok(fixture_replace(opened, (recipe){4, LARGE_BYTES}, &id, &error));
  store_close(opened);
  opened = fixture_open(folder);
  assert_holds_only(opened, 4);
  store_close(opened);
}

int main(void) {
  has_private_mounts = make_mounts_private();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(work_goes_on_once_there_is_room),
      cmocka_unit_test(a_write_that_breaks_off_leaves_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
