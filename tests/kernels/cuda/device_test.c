// Opening a GPU, its failures, and arrays whose indices need 64 bits.
#include <math.h>
#include <stdlib.h>

#include "kernels/cuda/cuda.h"
#include "services/base/memory.h"
#include "tests/kernels/cuda/compare.h"
#include "tests/support/check.h"

static void test_missing_gpu_is_explained(void **state) {
  (void)state;
  status why = {0};
  int count = cuda_device_count(&why);
  if (count == 0) {
    assert_true(strlen(why.message) > 0);
    assert_refused(STATUS_UNSUPPORTED, why.message, cuda_open(DTYPE_FP32, 0, &error));
  } else {
    assert_refused(STATUS_NOT_FOUND, "there is no GPU", cuda_open(DTYPE_FP32, count, &error));
    assert_refused(STATUS_UNSUPPORTED, "fp16", cuda_open(DTYPE_FP16, 0, &error));
  }
}

static void test_work_goes_on_after_memory_runs_out(void **state) {
  (void)state;
  trial arrays = {compare_open_gpu(DTYPE_FP32)};
  device *gpu = arrays.device;
  assert_refused(STATUS_EXHAUSTED, "micro_batch",
                 gpu->table->allocate(gpu, (size_t)1 << 42, &error));
  gelu_args args = trial_gelu(&arrays, 10);
  gpu->table->gelu_forward(gpu, &args);
  trial_finish(&arrays);
  trial_clear(&arrays);
  gpu->table->destroy(gpu);
}

static void test_token_outside_the_vocabulary_is_reported(void **state) {
  (void)state;
  for (int operation = 0; operation < 3; operation++) {
    trial arrays = {compare_open_gpu(DTYPE_BF16)};
    device *gpu = arrays.device;
    embedding_args embedding = trial_embedding(&arrays, 2, 3, 8, 10);
    cross_entropy_args loss = trial_cross_entropy(&arrays, 2, 10);
    embedding.vocabulary = loss.vocabulary = 9;
    if (operation == 0) gpu->table->embedding_forward(gpu, &embedding);
    if (operation == 1) gpu->table->embedding_backward(gpu, &embedding);
    if (operation == 2) gpu->table->cross_entropy(gpu, &loss);
    assert_refused(STATUS_INVALID, "outside the vocabulary", gpu->table->finish(gpu, &error));
    trial_clear(&arrays);
    gpu->table->destroy(gpu);
  }
}

static void test_a_transfer_in_several_pieces_is_whole(void **state) {
  (void)state;
  enum { COUNT = (4 << 20) + 3, BYTES = COUNT * sizeof(int32_t) };
  device *gpu = compare_open_gpu(DTYPE_FP32);
  int32_t *sent = memory_new(int32_t, COUNT), *found = memory_new(int32_t, COUNT), *array;
  for (int32_t i = 0; i < COUNT; i++) sent[i] = i;
  assert_ok((array = gpu->table->allocate(gpu, BYTES, &error)));
  assert_ok(gpu->table->transfer(gpu, array, sent, BYTES, &error));
  gpu->table->download(gpu, found, array, BYTES);
  assert_true(memcmp(found, sent, BYTES) == 0);
  gpu->table->release(gpu, array);
  gpu->table->destroy(gpu);
  free(sent);
  free(found);
}

// All logits are 0 but the very last, which GELU leaves at 8.
static void test_large_array_past_32_bits(void **state) {
  (void)state;
  const int64_t rows = 43000, vocabulary = 50257, count = rows * vocabulary;
  const uint16_t eight = 0x4100;
  device *gpu = compare_open_gpu(DTYPE_BF16);
  const device_table *table = gpu->table;
  status full = {0};
  uint16_t *logits = table->allocate(gpu, 2 * count * sizeof eight, &full);
  if (!logits) {
    table->destroy(gpu);
    skip();
  }
  trial arrays = {gpu};
  cross_entropy_args args = trial_cross_entropy(&arrays, rows, 1);  // so the last target is 0
  args.vocabulary = vocabulary;
  args.logits = args.d_logits = logits + count;
  table->zero(gpu, logits, 2 * count * sizeof eight);
  table->upload(gpu, logits + count - 1, &eight, sizeof eight);
  table->gelu_forward(gpu, &(gelu_args){count, .input = logits, .output = args.d_logits});
  table->cross_entropy(gpu, &args);
  trial_finish(&arrays);

  float loss = 0;
  table->download(gpu, &loss, args.losses + rows - 1, sizeof loss);
  assert_float_equal(loss, logf((float)vocabulary - 1 + expf(8)), 1e-4F);
  trial_clear(&arrays);
  table->release(gpu, logits);
  table->destroy(gpu);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_missing_gpu_is_explained),
      cmocka_unit_test(test_work_goes_on_after_memory_runs_out),
      cmocka_unit_test(test_token_outside_the_vocabulary_is_reported),
      cmocka_unit_test(test_a_transfer_in_several_pieces_is_whole),
      cmocka_unit_test(test_large_array_past_32_bits),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
