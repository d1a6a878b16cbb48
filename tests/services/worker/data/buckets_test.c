#include "services/worker/data/buckets.h"

#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/support/check.h"

enum { MOST = 700 };

typedef struct trial {
  bucket_rule rule;
  int64_t count, lengths[MOST], order[MOST], firsts[MOST + 1];
  buckets cut;
} trial;

static int64_t between(uint64_t seed, uint64_t counter, int64_t least, int64_t most) {
  return least + (int64_t)(random_bits(seed, counter) % (uint64_t)(most - least + 1));
}

// The window that begins at `start`, by the rule as it is written.
static int64_t window_size(const trial *self, int64_t start) {
  int64_t count = 0;
  for (int64_t longest = 1; start + count < self->count && count < self->rule.look_ahead; count++) {
    longest = MAXIMUM(longest, self->lengths[start + count]);
    int64_t each = (count + 1 + self->rule.batches - 1) / self->rule.batches;
    if (longest * each > self->rule.tokens) break;
  }
  return count;
}

// Being strictly ordered and from the window, its examples are each there once.
static void check_order(const trial *self, int64_t start, int64_t end) {
  for (int64_t i = start; i < end; i++) {
    assert_int_in_range(self->order[i], start, end - 1);
    if (i == start) continue;
    int64_t growth = self->lengths[self->order[i]] - self->lengths[self->order[i - 1]];
    assert_true(growth > 0 || (growth == 0 && self->order[i] > self->order[i - 1]));
  }
}

static void check(const trial *self) {
  int64_t batch = 0;
  for (int64_t start = 0, size; start < self->count; start += size) {
    size = window_size(self, start);
    check_order(self, start, start + size);
    int64_t batches = MINIMUM(self->rule.batches, size);
    assert_int_equal(self->firsts[batch], start);
    for (int64_t i = 0; i < batches; i++, batch++) {
      int64_t examples = self->firsts[batch + 1] - self->firsts[batch];
      assert_true(examples == size / batches || examples == size / batches + 1);
      int64_t longest = self->lengths[self->order[self->firsts[batch + 1] - 1]];
      assert_true(examples * longest <= self->rule.tokens);
    }
  }
  assert_int_equal(self->cut.count, batch);
  assert_int_equal(self->firsts[batch], self->count);
}

static void every_guarantee_holds_for_random_rules_and_lengths(void **state) {
  (void)state;
  for (uint64_t seed = 0; seed < 2000; seed++) {
    trial made = {{between(seed, 0, 1, 300), between(seed, 1, 1, 20), between(seed, 2, 1, 400)},
                  between(seed, 3, 0, MOST)};
    int64_t usual = between(seed, 4, 1, made.rule.tokens);
    for (int64_t i = 0; i < made.count; i++) {
      uint64_t key = random_bits(seed, 5 + (uint64_t)i);
      made.lengths[i] = between(key, 0, 0, between(key, 1, 0, 30) ? usual : made.rule.tokens);
    }
    made.cut = (buckets){made.order, made.firsts};
    buckets_cut(&made.cut, &made.rule, made.lengths, made.count);
    check(&made);
  }
}

static void a_window_ends_before_the_example_that_would_break_the_budget(void **state) {
  (void)state;
  int64_t order[7], firsts[8];
  buckets cut = {order, firsts};
  buckets_cut(&cut, &(bucket_rule){12, 2, 100}, (const int64_t[]){4, 1, 3, 1, 2, 5, 12}, 7);
  assert_int_equal(cut.count, 4);
  assert_memory_equal(order, ((const int64_t[]){1, 3, 4, 2, 0, 5, 6}), sizeof order);
  assert_memory_equal(firsts, ((const int64_t[]){0, 2, 5, 6, 7}), 5 * sizeof *firsts);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_guarantee_holds_for_random_rules_and_lengths),
      cmocka_unit_test(a_window_ends_before_the_example_that_would_break_the_budget),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
