#include <float.h>

#include "tests/kernels/cpu/harness.h"

static device *open_fp32(void) {
  device *cpu = NULL;
  assert_ok((cpu = cpu_open(DTYPE_FP32, 2, &error)) != NULL);
  return cpu;
}

static void refuses_what_it_cannot_do(void **state) {
  (void)state;
  assert_refused(STATUS_UNSUPPORTED, "fp16", cpu_open(DTYPE_FP16, 1, &error));
  assert_refused(STATUS_INVALID, "1 thread", cpu_open(DTYPE_FP32, 0, &error));
  device *cpu = open_fp32();
  assert_refused(STATUS_EXHAUSTED, "out of memory", cpu->table->allocate(cpu, SIZE_MAX, &error));
  cpu->table->destroy(cpu);
}

static void arrays_are_aligned_and_hold_their_bytes(void **state) {
  (void)state;
  device *cpu = open_fp32();
  char *memory = NULL, text[7];
  assert_ok((memory = cpu->table->allocate(cpu, sizeof text, &error)) != NULL);
  assert_int_equal((uintptr_t)memory % 64, 0);
  cpu->table->upload(cpu, memory, "weighs", sizeof text);
  cpu->table->zero(cpu, memory + 1, 2);
  cpu->table->download(cpu, text, memory, sizeof text);
  assert_memory_equal(text, "w\0\0ghs", sizeof text);
  cpu->table->release(cpu, memory);
  cpu->table->release(cpu, NULL);
  cpu->table->destroy(cpu);
}

static void finish_reports_a_token_outside_the_vocabulary(void **state) {
  (void)state;
  const int32_t token = 2;
  float table[2] = {0}, result;
  device *cpu = open_fp32();
  cpu->table->embedding_forward(
      cpu, &(embedding_args){1, 1, 1, 2, &token, .token_table = table, .output = &result});
  assert_refused(STATUS_INVALID, "token 2", cpu->table->finish(cpu, &error));
  cpu->table->destroy(cpu);

  cpu = open_fp32();
  cpu->table->cross_entropy(cpu, &(cross_entropy_args){1, 2, table, &token, &result});
  assert_refused(STATUS_INVALID, "target 2", cpu->table->finish(cpu, &error));
  cpu->table->destroy(cpu);
}

static void finish_reports_a_full_cache(void **state) {
  (void)state;
  float qkv[3] = {0}, cache[4] = {0}, results[2];
  device *cpu = open_fp32();
  cpu->table->attention_forward(
      cpu, &(attention_args){1, 1, 1, 1, .qkv = qkv, .output = results, .log_sum_exp = results + 1,
                             .cache = cache, .cached = 2, .capacity = 2});
  assert_refused(STATUS_INVALID, "3 tokens do not fit", cpu->table->finish(cpu, &error));
  cpu->table->destroy(cpu);
}

// A diverged model must reach the service as such, which then skips the step.
static void check_nan(device *cpu, const void *sizes) {
  (void)sizes;
  array input = array_random(cpu->precision, 9, 1), output = array_random(cpu->precision, 9, 1);
  array statistics = array_random(DTYPE_FP32, 3, 1);
  array_set(input, 4, NAN);  // of attention, the second key
  cpu->table->attention_forward(
      cpu, &(attention_args){1, 3, 1, 1, .qkv = input.data, .output = output.data,
                             .log_sum_exp = statistics.data});
  assert_false(isnan(array_get(output, 0)));
  assert_true(isnan(array_get(output, 1)));
  cpu->table->gelu_forward(cpu, &(gelu_args){9, input.data, output.data});
  assert_true(isnan(array_get(output, 4)));
  cpu->table->cross_entropy(
      cpu, &(cross_entropy_args){1, 9, input.data, &(int32_t){0}, statistics.data, output.data, 1});
  assert_true(isnan(array_get(statistics, 0)));
  assert_true(isnan(array_get(output, 8)));
}

static void nan_stays_nan(void **state) {
  (void)state;
  harness_run(check_nan, NULL);
}

static void the_caller_keeps_its_denormals(void **state) {
  (void)state;
  device *cpu = open_fp32();
  float value = 1;
  cpu->table->gelu_forward(cpu, &(gelu_args){1, &value, &value});
  volatile float smallest = FLT_MIN;
  assert_true(smallest / 2 > 0);
  cpu->table->destroy(cpu);
}

// More shapes than oneDNN's primitives are kept for.
static void many_shapes_on_one_device(void **state) {
  (void)state;
  enum { MAX_ROWS = 1100 };
  static float input[MAX_ROWS], output[MAX_ROWS];
  device *cpu = NULL;
  assert_ok((cpu = cpu_open_engine(DTYPE_FP32, 1, ENGINE_ONEDNN, &error)) != NULL);
  for (int rows = 1; rows <= MAX_ROWS; rows++) {
    input[rows - 1] = (float)rows;
    cpu->table->linear_forward(
        cpu, &(linear_args){rows, 1, 1, .input = input, .weight = &(float){2}, .output = output});
    assert_true(output[rows - 1] == 2 * input[rows - 1]);
  }
  assert_ok(cpu->table->finish(cpu, &error));
  cpu->table->destroy(cpu);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(refuses_what_it_cannot_do),
      cmocka_unit_test(arrays_are_aligned_and_hold_their_bytes),
      cmocka_unit_test(finish_reports_a_token_outside_the_vocabulary),
      cmocka_unit_test(finish_reports_a_full_cache),
      cmocka_unit_test(nan_stays_nan),
      cmocka_unit_test(the_caller_keeps_its_denormals),
      cmocka_unit_test(many_shapes_on_one_device)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
