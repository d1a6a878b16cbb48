#include "services/worker/sampler.h"

#include <math.h>

#include "services/base/random.h"
#include "tests/support/check.h"

enum { RANKS = 3, TASKS = 9, COMPONENTS = 7, LATE_STEP = 2001, STEPS = 6000, SEEDS = 20 };

typedef struct example {
  task_entry tasks[TASKS];
  task_table table;
} example;

// Each rank's last task starts late.
static void make_example(example *self, uint64_t seed, task_sampling sampling) {
  for (size_t i = 0; i < TASKS; i++) {
    uint64_t key = random_bits(seed, i);
    task_entry *task = &self->tasks[i];
    *task = (task_entry){.weight = 0.2 + 5 * random_uniform(key, 0),
                         .first_step = i < TASKS - RANKS ? 1 : LATE_STEP,
                         .rank = (int64_t)(i % RANKS)};
    for (size_t component = 0; component < COMPONENTS; component++) {
      if (random_bits(key, 1 + component) % 3 == 0)
        task->components[task->component_count++] = component;
    }
  }
  self->table = (task_table){self->tasks, TASKS, NULL, COMPONENTS, RANKS, sampling, seed};
}

static void assert_frequency(int64_t count, int64_t draws, double chance) {
  double deviation = sqrt((double)draws * chance * (1 - chance));
  assert_true(fabs((double)count - (double)draws * chance) <= 4.5 * deviation);
}

static double chance_of(const example *self, size_t task, int64_t step) {
  double total = 0;
  for (size_t i = task % RANKS; i < TASKS; i += RANKS)
    total += self->tasks[i].first_step <= step ? self->tasks[i].weight : 0;
  return self->tasks[task].first_step <= step ? self->tasks[task].weight / total : 0;
}

static void frequencies_follow_the_weights_of_the_tasks_that_have_begun(void **state) {
  (void)state;
  for (uint64_t seed = 0; seed < SEEDS; seed++) {
    example made;
    make_example(&made, seed, SAMPLING_WEIGHTED);
    sampler early = sampler_start(&made.table);
    sampler_seek(&early, LATE_STEP - 1);
    sampler late = sampler_copy(&early);
    sampler_seek(&late, STEPS);
    for (size_t i = 0; i < TASKS; i++) {
      assert_frequency(early.turns[i], early.step, chance_of(&made, i, 1));
      assert_frequency(late.turns[i] - early.turns[i], STEPS - early.step,
                       chance_of(&made, i, STEPS));
    }
    sampler_clear(&early);
    sampler_clear(&late);
  }
}

static void draws_are_independent_between_ranks_steps_and_seeds(void **state) {
  (void)state;
  example made[2];
  sampler places[2];
  for (size_t i = 0; i < 2; i++) {
    make_example(&made[i], 0, SAMPLING_WEIGHTED);
    made[i].table.seed = i;
    places[i] = sampler_start(&made[i].table);
  }
  int64_t ranks = 0, steps = 0, seeds = 0;
  for (int64_t step = 1; step < LATE_STEP; step++) {
    bool was_first = step % 2 == 0 && places[0].drawn[0] == 0;
    for (size_t i = 0; i < 2; i++) sampler_seek(&places[i], step);
    if (places[0].drawn[0] != 0) continue;
    ranks += places[0].drawn[1] == 1;
    seeds += places[1].drawn[0] == 0;
    steps += was_first;
  }
  double first = chance_of(made, 0, 1);
  assert_frequency(ranks, LATE_STEP - 1, first * chance_of(made, 1, 1));
  assert_frequency(seeds, LATE_STEP - 1, first * first);
  assert_frequency(steps, LATE_STEP / 2, first * first);
  for (size_t i = 0; i < 2; i++) sampler_clear(&places[i]);
}

static void round_robin_takes_them_in_turn_whatever_their_weights(void **state) {
  (void)state;
  example made;
  make_example(&made, 1, SAMPLING_ROUND_ROBIN);
  sampler place = sampler_start(&made.table);
  for (int64_t step = 1; step <= STEPS; step++) {
    sampler_seek(&place, step);
    for (int64_t rank = 0; rank < RANKS; rank++)
      assert_int_equal(place.drawn[rank], rank + RANKS * ((step - 1) % (step < LATE_STEP ? 2 : 3)));
  }
  sampler_clear(&place);
}

static void a_version_counts_the_steps_in_which_some_rank_trained_the_component(void **state) {
  (void)state;
  for (uint64_t seed = 0; seed < SEEDS; seed++) {
    example made;
    make_example(&made, seed, SAMPLING_WEIGHTED);
    sampler place = sampler_start(&made.table);
    int64_t versions[COMPONENTS] = {0};
    for (int64_t step = 1; step <= 300; step++) {
      sampler_seek(&place, step);
      int64_t trainers[COMPONENTS] = {0};
      for (size_t rank = 0; rank < RANKS; rank++) {
        const task_entry *task = &made.tasks[place.drawn[rank]];
        assert_int_equal(task->rank, rank);
        for (size_t i = 0; i < task->component_count; i++) trainers[task->components[i]]++;
      }
      for (size_t i = 0; i < COMPONENTS; i++) versions[i] += trainers[i] > 0;
      assert_memory_equal(place.trainers, trainers, sizeof trainers);
      assert_memory_equal(place.versions, versions, sizeof versions);
    }
    sampler_seek(&place, STEPS);
    sampler_seek(&place, 300);
    assert_memory_equal(place.versions, versions, sizeof versions);
    sampler_clear(&place);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(frequencies_follow_the_weights_of_the_tasks_that_have_begun),
      cmocka_unit_test(draws_are_independent_between_ranks_steps_and_seeds),
      cmocka_unit_test(round_robin_takes_them_in_turn_whatever_their_weights),
      cmocka_unit_test(a_version_counts_the_steps_in_which_some_rank_trained_the_component),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
