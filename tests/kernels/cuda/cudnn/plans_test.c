// The real cuDNN, where the machine has it, with no GPU: its header against our declarations, and
// whether it compiles attention's graphs for GPUs that are only described to it.
#include <dlfcn.h>
#include <stdlib.h>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/cudnn_attention.h"
#include "services/base/memory.h"
#include "tests/support/check.h"

#if __has_include(<cudnn_graph.h>)
#include <cudnn_graph.h>
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static void test_constants_equal_the_header(void **state) {
  (void)state;
#define ASSERT_SAME(name, value) assert_int_equal(DNN_##name, CUDNN_##name);
  DNN_CONSTANTS(ASSERT_SAME)
}
#else
enum { CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR = 38, CUDNN_TYPE_CHAR = 24 };
enum { CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION = 2702 };

static void test_constants_equal_the_header(void **state) {
  (void)state;
  print_message("the toolkit has no cudnn_graph.h\n");
  skip();
}
#endif

typedef struct card {
  int capability, processors, shared_bytes;
} card;

static const card A100 = {800, 108, 163 << 10}, H100 = {900, 132, 227 << 10};
static const attention_args GPT2 = {8, 1024, 12, 64}, LLAMA = {1, 2048, 24, 128, 8};

static const cudnn_library *load_or_skip(void) {
  assert_non_null(dlopen("tests/kernels/cuda/cudnn/libcuda.so.1", RTLD_NOW));
  status why;
  const cudnn_library *cudnn = cudnn_load(&why);
  if (cudnn) return cudnn;
  if (strstr(why.message, "is unusable")) fail_msg("%s", why.message);
  print_message("%s\n", why.message);
  skip();
  return NULL;
}

static cudnn_target describe(card gpu) {
  char *text = memory_format(
      "{\"deviceVer\": %d, \"multiProcessorCount\": %d, \"maxSharedMemoryPerBlockOptin\": %d, "
      "\"deviceName\": \"described\", \"cudaDeviceId\": 0, \"pciDeviceId\": 0, \"driverVer\": %d, "
      "\"isTccDriver\": 0, \"supportCoopLaunch\": 1, \"warpSize\": 32, \"maxCtasPerSM\": 32, "
      "\"maxThreadsPerBlock\": 1024, \"maxThreadsPerSM\": 2048, \"regsPerBlock\": 65536, "
      "\"maxRegistersPerSM\": 65536, \"maxSharedMemoryPerBlock\": 49152, "
      "\"reservedSharedMemoryPerBlock\": 1024, \"oversizedSharedMemoryPerBlock\": 0, "
      "\"maxBlockSize\": [1024, 1024, 64], \"maxGridSize\": [2147483647, 65535, 65535], "
      "\"totalGlobalMem\": 80000000000, \"l2CacheSize\": 41943040, \"memoryBusWidth\": 5120, "
      "\"smClockRateKHz\": 1500000, \"memClockRateKHz\": 1500000}",
      gpu.capability, gpu.processors, gpu.shared_bytes, CUDART_VERSION);
  cudnn_attribute json = {CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                          (int64_t)strlen(text) + 1, text};
  cudnn_target made = {0};
  assert_ok(made.properties =
                cudnn_describe(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &json, 1, &error));
  free(text);
  return made;
}

static void assert_plans(card gpu, const attention_args *shape) {
  const cudnn_library *cudnn = load_or_skip();
  cudnn_target target = describe(gpu);
  for (attention_pass pass = PASS_FORWARD; pass <= PASS_BACKWARD; pass++) {
    cudnn_graph graph = {0};
    assert_ok(cudnn_attention_plan(&graph, pass, shape, target, &error));
    assert_true(cudnn_attention_scratch_bytes(&graph, shape) <= cuda_attention_bytes(shape));
    cudnn_graph_clear(&graph);
  }
  cudnn->BackendDestroyDescriptor(target.properties);
}

static void test_hopper_has_plans(void **state) {
  (void)state;
  assert_plans(H100, &GPT2);
  assert_plans(H100, &LLAMA);
}

static void test_ampere_has_plans(void **state) {
  (void)state;
  assert_plans(A100, &GPT2);
  assert_plans(A100, &LLAMA);
}

static void test_heads_that_are_too_wide_are_declined(void **state) {
  (void)state;
  const cudnn_library *cudnn = load_or_skip();
  cudnn_target target = describe(A100);
  cudnn_graph graph = {0};
  attention_args shape = {1, 128, 2, 1024};
  assert_refused(STATUS_UNSUPPORTED, "cuDNN",
                 cudnn_attention_plan(&graph, PASS_BACKWARD, &shape, target, &error));
  cudnn_graph_clear(&graph);
  cudnn->BackendDestroyDescriptor(target.properties);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_constants_equal_the_header),
      cmocka_unit_test(test_hopper_has_plans),
      cmocka_unit_test(test_ampere_has_plans),
      cmocka_unit_test(test_heads_that_are_too_wide_are_declined),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
