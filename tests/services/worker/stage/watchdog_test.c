#include "services/worker/stage/watchdog.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/check.h"

static const double LIMIT_SECONDS = 0.02;
enum { PAST_THE_LIMIT_MICROSECONDS = 100000, KILLED = 128 + SIGKILL };

// The exit status of a process that does this under a watchdog.
static int outcome_of(void (*work)(watchdog *), double seconds) {
  pid_t child = fork();
  if (child == 0) {
    watchdog *guard = watchdog_start(seconds, &(status){0});
    work(guard);
    watchdog_stop(guard);
    _exit(guard == NULL);
  }
  int ending;
  assert_int_equal(waitpid(child, &ending, 0), child);
  assert_true(WIFEXITED(ending));
  return WEXITSTATUS(ending);
}

static void take_pass(watchdog *guard, useconds_t microseconds) {
  watchdog_begin_pass(guard);
  usleep(microseconds);
  watchdog_end_pass(guard);
}

static void be_slow_first_and_then_wait(watchdog *guard) {
  take_pass(guard, PAST_THE_LIMIT_MICROSECONDS);
  usleep(6 * PAST_THE_LIMIT_MICROSECONDS);
}

static void slow_down(watchdog *guard) {
  take_pass(guard, 0);
  take_pass(guard, PAST_THE_LIMIT_MICROSECONDS);
}

static void hang(watchdog *guard) {
  take_pass(guard, 0);
  take_pass(guard, 50000000);
}

static void only_a_later_pass_can_hang(void **state) {
  (void)state;
  assert_int_equal(outcome_of(hang, LIMIT_SECONDS), KILLED);
  assert_int_equal(outcome_of(be_slow_first_and_then_wait, LIMIT_SECONDS), 0);
  assert_int_equal(outcome_of(slow_down, 0), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_later_pass_can_hang)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
