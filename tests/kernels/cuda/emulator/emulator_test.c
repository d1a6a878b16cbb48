// The emulator shows the faults that it is there to show.
#include "tests/kernels/cuda/emulator/emulator.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/check.h"

enum { POISON = -1, SIZE = 256 };

static cudaStream_t first, second;
static int *on_gpu, *pinned;

static int prepare(void **state) {
  (void)state;
  return cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking) ||
         cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking) ||
         cudaMalloc((void **)&on_gpu, SIZE) || cudaMallocHost((void **)&pinned, SIZE);
}

static void copy(void *to, const void *from, cudaStream_t stream) {
  assert_int_equal(cudaMemcpyAsync(to, from, sizeof(int), cudaMemcpyDefault, stream), cudaSuccess);
}

static int read_on(cudaStream_t stream) {
  int value = 0;
  copy(&value, on_gpu, stream);
  cudaStreamSynchronize(stream);
  return value;
}

static void test_only_an_event_orders_two_streams(void **state) {
  (void)state;
  cudaEvent_t written;
  cudaEventCreateWithFlags(&written, 0);
  copy(on_gpu, &(int){7}, first);
  cudaEventRecord(written, first);
  assert_int_equal(read_on(second), POISON);
  cudaStreamWaitEvent(second, written, 0);
  assert_int_equal(read_on(second), 7);
  cudaEventDestroy(written);
}

static void test_only_a_pageable_source_may_be_reused_at_once(void **state) {
  (void)state;
  int pageable;
  int *const sources[] = {&pageable, pinned};
  for (int i = 0; i < 2; i++) {
    *sources[i] = 1;
    copy(on_gpu, sources[i], first);
    *sources[i] = 2;
    assert_int_equal(read_on(first), 1 + i);
  }
}

static void test_captured_work_runs_only_with_its_graph(void **state) {
  (void)state;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal);
  cudaMemsetAsync(on_gpu, 0, SIZE, first);
  cudaStreamEndCapture(first, &graph);
  cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphDestroy(graph);
  assert_int_equal(read_on(first), POISON);
  cudaGraphLaunch(executable, first);
  assert_int_equal(read_on(first), 0);
  cudaGraphExecDestroy(executable);
}

static void assert_killed(int number, void (*misuse)(void)) {
  pid_t child = fork();
  if (child == 0) {
    signal(number, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    misuse();
    _exit(0);
  }
  int outcome;
  assert_int_equal(waitpid(child, &outcome, 0), child);
  assert_true(WIFSIGNALED(outcome) && WTERMSIG(outcome) == number);
}

static void pin_twice(void) {
  static char host[SIZE];
  cudaHostRegister(host, 100, 0);
  cudaHostRegister(host + 99, 100, 0);
}

static void allocate_during_capture(void) {
  cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal);
  cudaMalloc(&(void *){NULL}, SIZE);
}

static void copy_past_the_end(void) { copy((char *)on_gpu + SIZE - 1, pinned, first); }
static void touch_from_the_host(void) { *(volatile int *)on_gpu = 0; }

static void test_misuse_ends_the_process(void **state) {
  (void)state;
  assert_killed(SIGABRT, pin_twice);
  assert_killed(SIGABRT, allocate_during_capture);
  assert_killed(SIGABRT, copy_past_the_end);
  if (pkey_alloc(0, 0) >= 0) assert_killed(SIGSEGV, touch_from_the_host);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(test_only_an_event_orders_two_streams, prepare),
      cmocka_unit_test_setup(test_only_a_pageable_source_may_be_reused_at_once, prepare),
      cmocka_unit_test_setup(test_captured_work_runs_only_with_its_graph, prepare),
      cmocka_unit_test_setup(test_misuse_ends_the_process, prepare),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
