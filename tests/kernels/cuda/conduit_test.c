// Conduits as far as one process can take them, and the sum that goes with them.
#include "kernels/conduit.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/kernels/cuda/compare.h"
#include "tests/support/check.h"

// The terms span the exponents, down to where sums are subnormal.
static void test_a_sum_has_the_bits_of_the_hosts(void **state) {
  (void)state;
  enum { COUNT = 3000, BYTES = 2 * COUNT * sizeof(float) };
  device *gpu = compare_open_gpu(DTYPE_BF16);
  float given[2 * COUNT], expected[2 * COUNT], found[2 * COUNT];
  for (int i = 0; i < 2 * COUNT; i++)
    given[i] = ldexpf((float)random_uniform(1, (uint64_t)i) - 0.5F, i % COUNT % 150 - 140);
  float *array;
  assert_ok((array = gpu->table->allocate(gpu, BYTES, &error)));
  const size_t counts[] = {0, 1, 7, 8, 9, 2047, 2049, COUNT - 1};
  for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
    size_t first = i % 2;
    memcpy(expected, given, BYTES);
    for (size_t j = first; j < first + counts[i]; j++) expected[j] += given[COUNT + j];
    assert_ok(gpu->table->transfer(gpu, array, given, BYTES, &error));
    assert_ok(
        gpu->table->conduits->add(gpu, array + first, array + COUNT + first, counts[i], &error));
    assert_ok(gpu->table->transfer(gpu, found, array, BYTES, &error));
    assert_memory_equal(found, expected, BYTES);
  }
  gpu->table->release(gpu, array);
  gpu->table->destroy(gpu);
}

static bool is_set(void *flag) { return *(bool *)flag; }

static void test_nccl_gives_up_on_a_sender_that_never_comes(void **state) {
  (void)state;
  device *gpu = compare_open_gpu(DTYPE_FP32);
  for (int round = 0; round < 2; round++) {
    bool is_interrupted = round == 1;
    conduit_options options = {CONDUIT_NCCL, false,          1, is_interrupted ? 1e6 : 0.2,
                               is_set,       &is_interrupted};
    conduit *end = gpu->table->conduits->open(gpu, &options, &(status){0});
    if (!end) skip();
    conduit_ticket ticket;
    assert_ok(end->table->invite(end, &ticket, &error));
    assert_refused(is_interrupted ? STATUS_CANCELLED : STATUS_DEADLINE, "NCCL",
                   end->table->connect(end, &ticket, &error));
    end->table->destroy(end);
  }
  gpu->table->destroy(gpu);
}

int main(void) {
  setenv("NCCL_SOCKET_IFNAME", "=lo", true);
  setenv("NCCL_RAS_ENABLE", "0", true);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_a_sum_has_the_bits_of_the_hosts),
      cmocka_unit_test(test_nccl_gives_up_on_a_sender_that_never_comes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
