// Work that the GPU repeats from a graph gives the bits of plain launches.
#include <stdlib.h>

#include "services/base/memory.h"
#include "tests/kernels/cuda/compare.h"
#include "tests/support/check.h"

static void multiply(device *on, const void *args) {
  on->table->linear_forward(on, args);
  on->table->linear_backward(on, args);
}

// The odd sizes go through scratch memory, which the larger product replaces. Each round adds to
// the gradients, so one that is lost or done twice shows.
static void run_rounds(trial *arrays) {
  device *gpu = arrays->device;
  linear_args small = trial_linear(arrays, 5, 7, 9, WITH_BIAS), fewer = small;
  linear_args large = trial_linear(arrays, 70, 33, 41, WITH_BIAS);
  fewer.rows = 3;
  const linear_args *rounds[] = {&small, &small, &small, &small, &fewer, &fewer,
                                 &large, &small, &large, &small, &large, &small};
  for (size_t i = 0; i < ARRAY_LENGTH(rounds); i++) gpu->table->repeat(gpu, multiply, rounds[i]);
  trial_finish(arrays);
}

static void test_graphs_change_no_bit(void **state) {
  (void)state;
  trial trials[2];
  for (int i = 0; i < 2; i++) {
    setenv("WEIGHPOINT_CUDA_GRAPHS", i ? "1" : "0", true);
    trials[i] = (trial){compare_open_gpu(DTYPE_BF16)};
    run_rounds(&trials[i]);
  }
  for (int index = 0; index < trials[0].count; index++) {
    float *plain = trial_read(&trials[0], index), *repeated = trial_read(&trials[1], index);
    assert_memory_equal(plain, repeated, trials[0].arrays[index].count * sizeof(float));
    free(plain);
    free(repeated);
  }
  for (int i = 0; i < 2; i++) {
    trial_clear(&trials[i]);
    trials[i].device->table->destroy(trials[i].device);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_graphs_change_no_bit)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
