#include "services/parameter/gather.h"

#include "services/base/random.h"
#include "tests/support/check.h"

static int discarded;

static void discard(void *folded) {
  (void)folded;
  discarded++;
}

// Counts the push unless it is a repeat. False if it is refused.
static bool offer(gather *self, push_id id, status *error) {
  bool is_repeat;
  if (!gather_admit(self, &id, &is_repeat, error)) return false;
  if (!is_repeat) gather_count(self, &id);
  return true;
}

static void wrong_steps_are_refused_with_both_numbers(void **state) {
  (void)state;
  gather pushes = {.applied = 10, .window = 1, .discard = discard};
  assert_ok(offer(&pushes, (push_id){.step = 12}, &error));
  assert_refused(STATUS_CONFLICT, "step 13, but the next step is 11",
                 offer(&pushes, (push_id){.step = 13}, &error));
  assert_refused(STATUS_CONFLICT, "step 10, but the next step is 11",
                 offer(&pushes, (push_id){.step = 10}, &error));
  assert_refused(STATUS_CONFLICT, "before an earlier one",
                 offer(&pushes, (push_id){11, 0, 2}, &error));
  assert_int_equal(gather_pushes(&pushes, 11), 0);
  assert_int_equal(gather_pushes(&pushes, 12), 1);
  gather_clear(&pushes);
}

static void a_second_client_is_no_repeat(void **state) {
  (void)state;
  gather pushes = {.discard = discard};
  assert_ok(offer(&pushes, (push_id){1, 0, 1, 77}, &error));
  assert_refused(STATUS_CONFLICT, "another request",
                 offer(&pushes, (push_id){1, 0, 1, 78}, &error));
  gather_complete(&pushes, &(step_answer){.version = 1, .grad_norm = 2.5});
  assert_ok(offer(&pushes, (push_id){1, 0, 1, 77}, &error));
  assert_refused(STATUS_CONFLICT, "next step is 2", offer(&pushes, (push_id){1, 0, 1, 78}, &error));
  assert_true(gather_find(&pushes, 1)->answer.grad_norm == 2.5);
  gather_clear(&pushes);
}

static void a_carried_push_can_be_taken_back_by_its_holder_alone(void **state) {
  (void)state;
  gather pushes = {.discard = discard};
  push_id id = {1, 3, 1, 5};
  int first;
  int repeat;
  gather_count(&pushes, &id);
  gather_contribution(&pushes, &id)->carried = &repeat;
  assert_refused(STATUS_CONFLICT, "after its Step", offer(&pushes, (push_id){1, 3, 2}, &error));
  gather_retract(&pushes, &id, &first);
  assert_int_equal(gather_pushes(&pushes, 1), 1);
  gather_retract(&pushes, &id, &repeat);
  assert_int_equal(gather_pushes(&pushes, 1), 0);
  assert_ok(offer(&pushes, (push_id){1, 3, 1, 6}, &error));
  gather_clear(&pushes);
}

// Writers run ahead of each other, and any of their last requests may come again.
static void every_push_counts_once_and_in_order(void **state) {
  (void)state;
  enum { WRITERS = 4, PER_STEP = 3, STEPS = 200, WINDOW = 2 };
  gather pushes = {.window = WINDOW, .discard = discard};
  uint64_t sent[WRITERS] = {0};
  discarded = 0;
  for (uint64_t turn = 0; pushes.applied < STEPS; turn++) {
    uint64_t bits = random_bits(1, turn);
    uint64_t writer = bits % WRITERS;
    bool repeats = (bits & 48) == 0 && sent[writer] > 0;
    uint64_t number = sent[writer] - repeats;
    push_id id = {number / PER_STEP + 1, 9 - writer, number % PER_STEP + 1, number};
    status error;
    bool accepted = offer(&pushes, id, &error);
    assert_true(accepted == (id.step <= pushes.applied + 1 + WINDOW));
    if (accepted && !repeats) {
      sent[writer]++;
      gather_contribution(&pushes, &id)->folded = &discarded;
    }
    const gather_round *next = gather_find(&pushes, pushes.applied + 1);
    if (!next || next->pushes < (uint64_t)WRITERS * PER_STEP) continue;
    for (uint64_t i = 0; i < WRITERS; i++) {
      assert_int_equal(next->contributions[i].contributor, 10 - WRITERS + i);
      assert_int_equal(next->contributions[i].pushes, PER_STEP);
    }
    gather_complete(&pushes, &(step_answer){0});
    assert_true(pushes.round_count <= 2 * WINDOW + 5);
  }
  assert_int_equal(discarded, STEPS * WRITERS);
  gather_clear(&pushes);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(wrong_steps_are_refused_with_both_numbers),
      cmocka_unit_test(a_second_client_is_no_repeat),
      cmocka_unit_test(a_carried_push_can_be_taken_back_by_its_holder_alone),
      cmocka_unit_test(every_push_counts_once_and_in_order),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
