#include "services/worker/serving/batcher.h"

#include <math.h>

#include "services/base/random.h"
#include "tests/support/check.h"

static const batcher_rule rule = {.least_rows = 4, .most_rows = 8, .wait_seconds = 10};

static void assert_choice(const batcher_item *items, size_t count, double now, const char *wanted) {
  size_t chosen[8];
  char found[9] = {0};
  batcher_choice choice = batcher_choose(&rule, items, count, now, chosen);
  for (size_t i = 0; i < choice.count; i++) found[i] = (char)('0' + chosen[i]);
  assert_string_equal(found, wanted);
}

static void a_small_batch_waits_until_its_oldest_is_due(void **state) {
  (void)state;
  const batcher_item items[] = {{0, 1, 5}, {1, 3, 6}, {0, 2, 7}, {1, 1, 8}, {0, 1, 9}};
  size_t chosen[5];
  assert_true(batcher_choose(&rule, items, 0, 9, chosen).due_at == INFINITY);
  assert_true(batcher_choose(&rule, items, 3, 9, chosen).due_at == 15);
  assert_choice(items, 3, 14.9, "");
  assert_choice(items, 3, 15, "02");
  assert_choice(items, 4, 9, "13");
  assert_choice(items, 4, 15, "02");
  assert_choice(items, 5, 9, "024");
}

static void a_large_request_is_not_overtaken(void **state) {
  (void)state;
  const batcher_item items[] = {{0, 2, 0}, {0, 7, 0}, {0, 1, 0}, {0, 1, 0}};
  assert_choice(items, 4, 0, "0");
  assert_choice(items + 1, 3, 0, "01");
}

// Takes the batch out of the queue, after checking what must hold for any.
static size_t take(batcher_item *queue, size_t count, const size_t *chosen, size_t taken,
                   double now) {
  batcher_item first = queue[chosen[0]];
  int64_t rows = 0;
  int64_t next_rows = 0;
  size_t seen = 0;
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    bool is_chosen = seen < taken && chosen[seen] == i;
    assert_int_equal(is_chosen, queue[i].group == first.group && seen < taken);
    seen += is_chosen;
    if (is_chosen) rows += queue[i].rows;
    if (!is_chosen && !next_rows && queue[i].group == first.group) next_rows = queue[i].rows;
    if (!is_chosen) queue[kept++] = queue[i];
  }
  assert_true(rows <= rule.most_rows);
  assert_true(!next_rows || rows + next_rows > rule.most_rows);
  assert_true(rows >= rule.least_rows || next_rows || now >= first.arrived_at + rule.wait_seconds);
  return kept;
}

static void random_arrivals_go_in_order_within_bounds_and_in_time(void **state) {
  (void)state;
  batcher_item queue[256];
  size_t chosen[256];
  size_t count = 0;
  for (uint64_t tick = 0; tick < 20000; tick++) {
    double now = (double)tick;
    for (uint64_t i = random_bits(0, tick) % 4; i > 0; i--) {
      uint64_t bits = random_bits(i, tick);
      queue[count++] = (batcher_item){bits % 5, 1 + (int64_t)(bits / 5 % (bits % 3 ? 2 : 8)), now};
    }
    for (size_t taken; (taken = batcher_choose(&rule, queue, count, now, chosen).count) > 0;) {
      count = take(queue, count, chosen, taken, now);
    }
    assert_true(!count || now < queue[0].arrived_at + rule.wait_seconds);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_small_batch_waits_until_its_oldest_is_due),
      cmocka_unit_test(a_large_request_is_not_overtaken),
      cmocka_unit_test(random_arrivals_go_in_order_within_bounds_and_in_time)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
