// A writer is killed at random moments. It is this program run again, since RocksDB's threads do
// not survive a fork.
#include <glob.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/storage/fixture.h"

// Replaces the one record by the next seed's for ever, and acknowledges each on standard output.
static int write_until_killed(const char *folder) {
  status error;
  inventory found;
  store *opened = store_open(folder, &error);
  if (!opened || !fixture_list(opened, &found, &error)) return 1;
  record_id spill = 0;
  for (uint64_t seed = found.recipes[0].seed + 1;; seed++) {
    recipe next = {seed, seed % 3 ? LARGE_BYTES : MEBIBYTE / 2};
    if (!fixture_replace(opened, next, &found.ids[0], &error)) return 1;
    if (write(STDOUT_FILENO, &seed, sizeof seed) != sizeof seed) return 1;
    if (!fixture_replace(opened, (recipe){seed, next.size, true}, &spill, &error)) return 1;
  }
}

// Returns the last seed that was acknowledged, or `seed` if none was.
static uint64_t run_and_kill(const char *folder, bool await_a_write, useconds_t delay_us,
                             uint64_t seed) {
  int ends[2];
  assert_int_equal(pipe(ends), 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  char *arguments[] = {"crash_test", (char *)folder, NULL};
  pid_t child;
  assert_int_equal(posix_spawn(&child, "/proc/self/exe", &actions, NULL, arguments, environ), 0);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (await_a_write) assert_int_equal(read(ends[0], &seed, sizeof seed), sizeof seed);
  usleep(delay_us);
  kill(child, SIGKILL);
  int result;
  waitpid(child, &result, 0);
  assert_true(WIFSIGNALED(result));
  while (read(ends[0], &seed, sizeof seed) > 0) continue;
  close(ends[0]);
  return seed;
}

// Those of the log-structured tree have other sizes.
static size_t count_large_records_files(const char *folder) {
  char *patterns[] = {memory_format("%s/*.sst", folder), memory_format("%s/staging/*", folder)};
  glob_t files;
  glob(patterns[0], 0, NULL, &files);
  glob(patterns[1], GLOB_APPEND, NULL, &files);
  size_t count = 0;
  for (size_t i = 0; i < files.gl_pathc; i++) {
    size_t size = fixture_disk_bytes(files.gl_pathv[i]);
    count += strstr(files.gl_pathv[i], "/staging/") ||
             (size > LARGE_BYTES && size < LARGE_BYTES + MEBIBYTE / 16);
  }
  globfree(&files);
  free(patterns[0]);
  free(patterns[1]);
  return count;
}

static void a_killed_write_is_whole_or_absent(void **state) {
  (void)state;
  const char *folder = check_scratch_path("store");
  uint64_t seed = 0;
  for (uint64_t round = 0; round < 40; round++) {
    // Some kills land in the opening, the first of them maybe in the store's creation.
    seed = run_and_kill(folder, round % 4 > 0, (useconds_t)(random_bits(5, round) % 40000), seed);
    store *opened = fixture_open(folder);
    inventory found;
    assert_ok(fixture_list(opened, &found, &error));
    store_close(opened);
    assert_uint_in_range(found.recipes[0].seed, seed, seed + 1);
    seed = found.recipes[0].seed;
    assert_int_equal(found.count, seed > 0);
    assert_int_equal(count_large_records_files(folder), found.recipes[0].size == LARGE_BYTES);
  }
}

int main(int count, char **arguments) {
  if (count == 2) return write_until_killed(arguments[1]);
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_killed_write_is_whole_or_absent)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
