#include "tests/kernels/cuda/exercise.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/kernels/cuda/compare.h"

// TF32 would be near 3e-4, and bf16 rounds to within 4e-3.
static const double FP32_TOLERANCE = 2e-5, BF16_TOLERANCE = 8e-3;

void exercise_clear(trial *arrays, void *array, int64_t count) {
  arrays->device->table->zero(arrays->device, array, count * dtype_size(arrays->device->precision));
}

static void compare_array(const trial trials[COMPARED_TRIALS], int index, const sizes size) {
  const trial_array *array = &trials[ON_CPU].arrays[index];
  dtype precision = trials[ON_CPU].device->precision;
  char what[256];
  int used = snprintf(what, sizeof what, "%s, %s, sizes", array->name, dtype_name(precision));
  for (size_t i = 0; i < sizeof(sizes) / sizeof *size; i++) {
    used += snprintf(what + used, sizeof what - (size_t)used, " %" PRId64, size[i]);
  }
  float *values[COMPARED_TRIALS];
  for (int i = 0; i < COMPARED_TRIALS; i++) values[i] = trial_read(&trials[i], index);
  compare_values(what, values, 0, array->count,
                 array->type == DTYPE_FP32 ? FP32_TOLERANCE : BF16_TOLERANCE);
  for (int i = 0; i < COMPARED_TRIALS; i++) free(values[i]);
}

void exercise_check_in(dtype precision, exercise *run, const sizes *cases, size_t count) {
  trial trials[COMPARED_TRIALS];
  compare_begin(trials, precision);
  for (size_t c = 0; c < count; c++) {
    for (int i = 0; i < COMPARED_TRIALS; i++) {
      trial_clear(&trials[i]);
      run(&trials[i], cases[c]);
      trial_finish(&trials[i]);
    }
    for (int index = 0; index < trials[ON_CPU].count; index++) {
      compare_array(trials, index, cases[c]);
    }
  }
  compare_end(trials);
}

void exercise_check(exercise *run, const sizes *cases, size_t count) {
  exercise_check_in(DTYPE_FP32, run, cases, count);
  exercise_check_in(DTYPE_BF16, run, cases, count);
}
