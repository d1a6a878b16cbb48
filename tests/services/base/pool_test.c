#include "services/base/pool.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "tests/support/check.h"

enum { TASKS = 50, ROUNDS = 200, THREADS = 4 };

typedef struct tally {
  pool *threads;
  int calls[TASKS];
} tally;

static void count_call(void *context, int64_t index) { ((tally *)context)->calls[index]++; }

static void *count_rounds(void *context) {
  tally *self = context;
  for (int round = 0; round < ROUNDS; round++) pool_run(self->threads, TASKS, count_call, self);
  return NULL;
}

static void count_rounds_as_task(void *context, int64_t index) {
  count_rounds((tally *)context + index);
}

static void check_tallies(const tally tallies[THREADS]) {
  for (int i = 0; i < THREADS; i++) {
    for (int task = 0; task < TASKS; task++) assert_int_equal(tallies[i].calls[task], ROUNDS);
  }
}

static void several_callers_share_a_pool(void **state) {
  (void)state;
  pool *threads = pool_create(3);
  tally tallies[THREADS] = {{threads}, {threads}, {threads}, {NULL}};
  pthread_t callers[THREADS];
  for (int i = 0; i < THREADS; i++) pthread_create(&callers[i], NULL, count_rounds, &tallies[i]);
  for (int i = 0; i < THREADS; i++) pthread_join(callers[i], NULL);
  check_tallies(tallies);
  pool_destroy(threads);
}

static void tasks_may_use_their_own_pool(void **state) {
  (void)state;
  pool *threads = pool_create(0);
  tally tallies[THREADS] = {{threads}, {threads}, {threads}, {threads}};
  pool_run(threads, THREADS, count_rounds_as_task, tallies);
  pool_run(threads, 0, count_rounds_as_task, tallies);
  check_tallies(tallies);
  pool_destroy(threads);
}

typedef struct meeting {
  atomic_int arrived, deaf;
} meeting;

// Waits for a task on every other thread, and notes whether this one blocks signals.
static void meet(void *context, int64_t index) {
  (void)index;
  meeting *self = context;
  self->arrived++;
  double deadline = clock_seconds() + 10;
  while (self->arrived < THREADS && clock_seconds() < deadline) usleep(100);
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  self->deaf += sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGTERM);
}

static void all_helpers_take_part_block_signals_and_then_sleep(void **state) {
  (void)state;
  pool *threads = pool_create(THREADS);
  meeting all = {0};
  pool_run(threads, THREADS, meet, &all);
  assert_int_equal(all.deaf, THREADS - 1);
  clock_t before = clock();
  usleep(100000);
  assert_true(clock() - before < CLOCKS_PER_SEC / 50);
  pool_destroy(threads);
}

static void processors_follow_the_affinity(void **state) {
  (void)state;
  cpu_set_t allowed, one;
  assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  assert_true(pool_processors() >= 1 && pool_processors() <= CPU_COUNT(&allowed));
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
  assert_int_equal(pool_processors(), 1);
  sched_setaffinity(0, sizeof allowed, &allowed);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(several_callers_share_a_pool),
      cmocka_unit_test(tasks_may_use_their_own_pool),
      cmocka_unit_test(all_helpers_take_part_block_signals_and_then_sleep),
      cmocka_unit_test(processors_follow_the_affinity),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
