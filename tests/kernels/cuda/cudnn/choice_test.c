// When attention goes to the emulator's cuDNN, and when it stays with the own kernels.
#include <stdlib.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "tests/kernels/cuda/compare.h"
#include "tests/kernels/cuda/emulator/emulator.h"
#include "tests/kernels/cuda/exercise.h"

static const attention_args SHAPE = {1, 64, 2, 8, 1};
enum { ROUNDS = 3 };  // plain, captured and replayed

typedef struct outcome {
  trial arrays;
  int64_t runs;  // of cuDNN, after the rehearsal
  char log[4096];
} outcome;

static void repeat(outcome *self, const attention_args *args) {
  device *gpu = self->arrays.device;
  int64_t runs = emulator_count("cudnn_run");
  int64_t others = emulator_count("allocation") + emulator_count("cudnn_plan");
  for (int round = 0; round < ROUNDS; round++) gpu->table->repeat(gpu, trial_attend, args);
  trial_finish(&self->arrays);
  assert_int_equal(emulator_count("allocation") + emulator_count("cudnn_plan"), others);
  self->runs = emulator_count("cudnn_run") - runs;
}

static int start_listening(FILE *log) {
  int before = dup(STDERR_FILENO);
  if (!log || before < 0) abort();
  dup2(fileno(log), STDERR_FILENO);
  return before;
}

// Rehearses SHAPE twice with one fault, and then does `shape` with another.
static outcome work(const char *early_fault, const char *late_fault, attention_args shape,
                    bool is_packed) {
  outcome made = {{compare_open_gpu(DTYPE_BF16)}};
  device *gpu = made.arrays.device;
  if (is_packed) shape.positions = trial_positions(&made.arrays, 1, shape.length, 20);
  attention_args args = trial_attention(&made.arrays, shape);
  FILE *log = tmpfile();
  int before = start_listening(log);
  setenv("WEIGHPOINT_EMULATOR_CUDNN", early_fault, true);
  for (int layer = 0; layer < 2; layer++) gpu->table->rehearse(gpu, trial_attend, &SHAPE);
  setenv("WEIGHPOINT_EMULATOR_CUDNN", late_fault, true);
  repeat(&made, &args);
  dup2(before, STDERR_FILENO);
  close(before);
  assert_true(pread(fileno(log), made.log, sizeof made.log - 1, 0) >= 0);
  fclose(log);
  unsetenv("WEIGHPOINT_EMULATOR_CUDNN");
  return made;
}

static void clear(outcome *self) {
  trial_clear(&self->arrays);
  self->arrays.device->table->destroy(self->arrays.device);
}

static int count_in(const char *log, const char *text) {
  int count = 0;
  for (const char *at = log; (at = strstr(at, text)); at++) count++;
  return count;
}

static outcome work_without_cudnn(void) {
  setenv("WEIGHPOINT_CUDNN", "0", true);
  outcome own = work("", "", SHAPE, false);
  unsetenv("WEIGHPOINT_CUDNN");
  assert_int_equal(own.runs, 0);
  assert_string_equal(own.log, "");
  return own;
}

static void assert_same_bits(const trial *first, const trial *second) {
  for (int index = 0; index < first->count; index++) {
    float *expected = trial_read(first, index), *actual = trial_read(second, index);
    assert_memory_equal(expected, actual, first->arrays[index].count * sizeof(float));
    free(expected);
    free(actual);
  }
}

static void test_a_rehearsed_shape_goes_to_cudnn(void **state) {
  (void)state;
  outcome made = work("", "", SHAPE, false);
  assert_int_equal(made.runs, 2 * (ROUNDS - 1));
  assert_int_equal(count_in(made.log, "tokens with cuDNN"), 2);
  clear(&made);
}

static void test_other_work_stays_with_the_own_kernels(void **state) {
  (void)state;
  attention_args windowed = SHAPE, longer = SHAPE;
  windowed.window = SHAPE.length - 1;
  longer.length++;
  outcome made[] = {work("", "", SHAPE, true), work("", "", windowed, false),
                    work("", "", longer, false)};
  for (size_t i = 0; i < ARRAY_LENGTH(made); i++) {
    assert_int_equal(made[i].runs, 0);
    clear(&made[i]);
  }
}

static void test_each_failure_is_told_once_and_gives_the_own_kernels_bits(void **state) {
  (void)state;
  const struct {
    const char *early, *late, *cause;
    int lines;  // one for each pass, once cuDNN has started
  } cases[] = {{"refuse", "", "failed to start", 1},   {"decline", "", "has no engine", 2},
               {"atomics", "", "would not repeat", 2}, {"fail", "", "failed to run", 2},
               {"wrong", "", "is off by", 2},          {"vary", "", "did not repeat", 2},
               {"", "fail", "failed to run", 2}};
  outcome own = work_without_cudnn();
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    outcome made = work(cases[i].early, cases[i].late, SHAPE, false);
    if (count_in(made.log, cases[i].cause) != cases[i].lines) fail_msg("%s", made.log);
    assert_int_equal(made.runs, 0);
    assert_same_bits(&own.arrays, &made.arrays);
    clear(&made);
  }
  clear(&own);
}

static void attend_in_pieces(trial *arrays, const sizes size) {
  device *on = arrays->device;
  attention_args args = trial_attention(arrays, (attention_args){size[0], 64, 2, 8, 1});
  if (on->table->rehearse) on->table->rehearse(on, trial_attend, &args);
  int64_t runs = emulator_count("cudnn_run");
  trial_attend(on, &args);
  if (on->table->rehearse) assert_int_equal(emulator_count("cudnn_run") - runs, 2 * size[1]);
}

// The sizes are the sequences, and the pieces that they make in 256 MiB.
static void test_a_large_workspace_makes_equal_pieces_or_is_declined(void **state) {
  (void)state;
  setenv("WEIGHPOINT_EMULATOR_CUDNN_BYTES", "70000000", true);
  exercise_check_in(DTYPE_BF16, attend_in_pieces, (const sizes[]){{4, 2}}, 1);
  setenv("WEIGHPOINT_EMULATOR_CUDNN_BYTES", "270000000", true);
  exercise_check_in(DTYPE_BF16, attend_in_pieces, (const sizes[]){{1, 0}}, 1);
  unsetenv("WEIGHPOINT_EMULATOR_CUDNN_BYTES");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_a_rehearsed_shape_goes_to_cudnn),
      cmocka_unit_test(test_other_work_stays_with_the_own_kernels),
      cmocka_unit_test(test_each_failure_is_told_once_and_gives_the_own_kernels_bits),
      cmocka_unit_test(test_a_large_workspace_makes_equal_pieces_or_is_declined),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
