// The real NCCL, where the machine has it: its header against our declarations, its symbols, and on
// a GPU a communicator of one rank.
#include <stdlib.h>
#include <unistd.h>

#include "kernels/cuda/nccl_library.h"
#include "tests/kernels/cuda/compare.h"
#include "tests/support/check.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

#define assert_same_place(ours, theirs) \
  assert_int_equal(offsetof(nccl_settings, ours), offsetof(ncclConfig_t, theirs))

static void test_declarations_equal_the_header(void **state) {
  (void)state;
  assert_int_equal(NCCL_LEAST_VERSION, NCCL_VERSION(2, 26, 2));
  assert_int_equal(NCCL_SETTINGS_VERSION, NCCL_VERSION(2, 17, 0));
  assert_int_equal(NCCL_RESULT_SUCCESS, ncclSuccess);
  assert_int_equal(NCCL_RESULT_IN_PROGRESS, ncclInProgress);
  assert_int_equal(NCCL_TYPE_BYTE, ncclUint8);
  assert_int_equal(sizeof(conduit_ticket), sizeof(ncclUniqueId));
  assert_same_place(size, size);
  assert_same_place(magic, magic);
  assert_same_place(version, version);
  assert_same_place(blocking, blocking);
  assert_same_place(cluster_size, cgaClusterSize);
  assert_same_place(least_blocks, minCTAs);
  assert_same_place(most_blocks, maxCTAs);
  assert_same_place(network, netName);
  ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  assert_int_equal(nccl_choose_settings().magic, defaults.magic);
  assert_int_equal(nccl_choose_settings().cluster_size, defaults.cgaClusterSize);
}
#else
static void test_declarations_equal_the_header(void **state) {
  (void)state;
  skip();
}
#endif

// A library that is there must be usable.
static const nccl_library *load_or_skip(void) {
  status why;
  const nccl_library *nccl = nccl_load(&why);
  if (!nccl && strstr(why.message, "did not load")) skip();
  if (!nccl) fail_msg("%s", why.message);
  return nccl;
}

static void test_library_has_every_function(void **state) {
  (void)state;
  const nccl_library *nccl = load_or_skip();
  assert_non_null(strstr(nccl->GetErrorString(NCCL_RESULT_IN_PROGRESS), "in progress"));
  assert_non_null(nccl->GetLastError(NULL));
}

static void test_communicator_of_one_rank_starts_and_aborts(void **state) {
  (void)state;
  device *gpu = compare_open_gpu(DTYPE_FP32);
  const nccl_library *nccl = load_or_skip();
  conduit_ticket ticket;
  assert_int_equal(nccl->GetUniqueId(&ticket), NCCL_RESULT_SUCCESS);
  nccl_settings settings = nccl_choose_settings();
  nccl_communicator communicator = NULL;
  int result = nccl->CommInitRankConfig(&communicator, 1, ticket, 0, &settings);
  while (result == NCCL_RESULT_IN_PROGRESS) {
    usleep(1000);
    assert_int_equal(nccl->CommGetAsyncError(communicator, &result), NCCL_RESULT_SUCCESS);
  }
  assert_int_equal(result, NCCL_RESULT_SUCCESS);
  assert_int_equal(nccl->CommAbort(communicator), NCCL_RESULT_SUCCESS);
  gpu->table->destroy(gpu);
}

int main(void) {
  setenv("NCCL_SOCKET_IFNAME", "=lo", true);
  setenv("NCCL_RAS_ENABLE", "0", true);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_declarations_equal_the_header),
      cmocka_unit_test(test_library_has_every_function),
      cmocka_unit_test(test_communicator_of_one_rank_starts_and_aborts),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
