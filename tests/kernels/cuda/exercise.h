// Runs operations at several sizes on the GPU and the CPU, and compares all their arrays.
#ifndef TESTS_KERNELS_CUDA_EXERCISE_H
#define TESTS_KERNELS_CUDA_EXERCISE_H

#include "services/base/memory.h"
#include "tests/kernels/cuda/trial.h"
#include "tests/support/check.h"

typedef int64_t sizes[7];
typedef void exercise(trial *arrays, const sizes size);

void exercise_check_in(dtype precision, exercise *run, const sizes *cases, size_t count);
void exercise_check(exercise *run, const sizes *cases, size_t count);

#define CHECK(run, ...) \
  exercise_check(run, (const sizes[]){__VA_ARGS__}, ARRAY_LENGTH(((const sizes[]){__VA_ARGS__})))

// An array that an exercise has put aside for another is given values, as NaN equals nothing.
void exercise_clear(trial *arrays, void *array, int64_t count);

#endif
