#include "tests/kernels/cuda/compare.h"

#include <inttypes.h>
#include <math.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "tests/support/check.h"

enum { ELEMENT_SLACK = 10 };

device *compare_open_gpu(dtype precision) {
  status why = {0};
  if (cuda_device_count(&why) == 0) {
    print_message("%s\n", why.message);
    skip();
  }
  device *gpu = NULL;
  assert_ok(gpu = cuda_open(precision, 0, &error));
  return gpu;
}

void compare_begin(trial trials[COMPARED_TRIALS], dtype precision) {
  trials[ON_GPU] = (trial){compare_open_gpu(precision)};
  trials[ON_GPU_AGAIN] = (trial){compare_open_gpu(precision), .weight_shift = 1};
  trials[ON_CPU] = (trial){0};
  assert_ok(trials[ON_CPU].device = cpu_open(precision, 2, &error));
}

void compare_end(trial trials[COMPARED_TRIALS]) {
  for (int i = 0; i < COMPARED_TRIALS; i++) {
    trial_clear(&trials[i]);
    trials[i].device->table->destroy(trials[i].device);
  }
}

void compare_values(const char *what, float *const values[COMPARED_TRIALS], int64_t first,
                    int64_t count, double tolerance) {
  const float *expected = values[ON_CPU] + first, *actual = values[ON_GPU] + first;
  double squares = 0, squared_errors = 0;
  for (int64_t i = 0; i < count; i++) {
    double error = (double)actual[i] - expected[i];
    squares += (double)expected[i] * expected[i];
    squared_errors += error * error;
  }
  double typical = sqrt(squares / (double)count);
  for (int64_t i = 0; i < count; i++) {
    double allowed = ELEMENT_SLACK * tolerance * (fabsf(expected[i]) + typical);
    if (!(fabsf(actual[i] - expected[i]) <= allowed)) {
      fail_msg("%s: element %" PRId64 " is %g on the GPU and %g on the CPU", what, i, actual[i],
               expected[i]);
    }
  }
  if (squared_errors > tolerance * tolerance * squares) {
    fail_msg("%s: the relative error is %g", what, sqrt(squared_errors / squares));
  }
  if (memcmp((const char *)actual, (const char *)(values[ON_GPU_AGAIN] + first),
             count * sizeof(float)) != 0) {
    fail_msg("%s: the GPU gave other bits the second time", what);
  }
}
