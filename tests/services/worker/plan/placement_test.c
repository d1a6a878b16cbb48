#include "services/worker/plan/placement.h"

#include <math.h>

#include "services/base/random.h"
#include "tests/support/check.h"

// The lightest that the heaviest stage can be, by trying every cut.
static double best_by_search(const double *costs, size_t layers, int stages) {
  double best = INFINITY;
  double first = 0;
  for (size_t taken = 1; taken + (size_t)stages - 1 <= layers; taken++) {
    first += costs[taken - 1];
    if (stages == 1) {
      best = first;
    } else {
      best = fmin(best, fmax(first, best_by_search(costs + taken, layers - taken, stages - 1)));
    }
  }
  return best;
}

static double heaviest_load(const placement_problem *problem, const placement *found) {
  double loads[PARTITION_MAX_STAGES] = {0};
  double most = 0;
  for (int stage = 0; stage < found->stages; stage++) {
    for (size_t i = found->first_layers[stage]; i < found->first_layers[stage + 1]; i++)
      most = fmax(most, loads[found->device_of[stage]] += problem->costs[i]);
  }
  return most;
}

static void assert_whole(const placement *found, size_t layers) {
  assert_int_equal(found->first_layers[0], 0);
  assert_int_equal(found->first_layers[found->stages], layers);
  for (int stage = 0; stage < found->stages; stage++) {
    assert_true(found->first_layers[stage] < found->first_layers[stage + 1]);
    assert_true(found->device_of[stage] >= 0 && found->device_of[stage] < found->devices);
  }
}

static void a_stage_a_device_gets_the_best_cuts(void **state) {
  (void)state;
  for (uint64_t seed = 0; seed < 300; seed++) {
    double costs[12];
    size_t layers = 1 + random_bits(seed, 100) % 12;
    for (size_t i = 0; i < layers; i++) costs[i] = (double)(1 + random_bits(seed, i) % 20);
    int stages = 1 + (int)(random_bits(seed, 101) % layers);
    placement_problem problem = {costs, layers, stages, stages};

    placement found = placement_find(&problem);

    assert_whole(&found, layers);
    assert_true(heaviest_load(&problem, &found) == best_by_search(costs, layers, stages));
    for (int stage = 0; stage < stages; stage++) assert_int_equal(found.device_of[stage], stage);
  }
}

static void stages_that_are_not_adjacent_share_a_device(void **state) {
  (void)state;
  const double costs[] = {3, 6, 3};
  placement_problem adjacent = {costs, 3, 2, 2};
  placement_problem mixed = {costs, 3, 3, 2};

  placement plain = placement_find(&adjacent);
  placement found = placement_find(&mixed);

  assert_true(heaviest_load(&adjacent, &plain) == 9);
  assert_true(heaviest_load(&mixed, &found) == 6);
  assert_memory_equal(found.device_of, ((int[]){0, 1, 0}), 3 * sizeof(int));
}

static void mixing_comes_close_to_an_even_share(void **state) {
  (void)state;
  for (uint64_t seed = 0; seed < 50; seed++) {
    double costs[48];
    double total = 0;
    for (size_t i = 0; i < 48; i++) total += costs[i] = 1 + 9 * random_uniform(seed, i);
    placement_problem problem = {costs, 48, 12, 4};

    placement found = placement_find(&problem);

    assert_whole(&found, 48);
    assert_true(heaviest_load(&problem, &found) < 1.04 * total / 4);
  }
}

static double heavy_start(const void *context, int stage, size_t first, size_t end) {
  (void)context;
  (void)stage;
  return (double)(end - first) + (first == 0 ? 4 : 0);
}

static void memory_comes_before_speed(void **state) {
  (void)state;
  const double costs[] = {1, 1, 1, 1, 1, 1, 1, 1};
  placement_problem problem = {costs, 8, 2, 2, heavy_start, NULL, .room = 6};

  placement found = placement_find(&problem);
  assert_int_equal(found.first_layers[1], 2);

  problem.room = 8;
  assert_int_equal(placement_find(&problem).first_layers[1], 4);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_stage_a_device_gets_the_best_cuts),
      cmocka_unit_test(stages_that_are_not_adjacent_share_a_device),
      cmocka_unit_test(mixing_comes_close_to_an_even_share),
      cmocka_unit_test(memory_comes_before_speed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
