#include "kernels/update/bf16_product.h"

#include <math.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/support/check.h"

// Returns the values in the processor's storage, for free().
static void *stored(const float *values, int64_t count) {
  void *array = memory_new(float, (size_t)count);
  arrays_cast(NULL, &(array_span){array, values, count}, 1, bf16_storage(), DTYPE_FP32);
  return array;
}

// 0.5·XXᵀ − 2·A, with whole numbers that bf16 holds.
static void check_product(int64_t side, int64_t depth, bool symmetric) {
  float *x = memory_new(float, (size_t)(side * depth));
  float *addend = memory_new(float, (size_t)(side * side));
  float *result = memory_new(float, (size_t)(side * side));
  for (int64_t i = 0; i < side * depth; i++) x[i] = (float)(random_bits(1, i) % 9) - 4;
  for (int64_t i = 0; i < side * side; i++) addend[i] = (float)(i / side * (i % side) % 13);
  bf16_matrix left = {stored(x, side * depth), side, depth};
  void *stored_addend = stored(addend, side * side), *stored_result = stored(result, side * side);
  bf16_product_run(NULL, &(bf16_product){stored_result, left, bf16_matrix_transpose(left), 0.5F,
                                         stored_addend, -2, symmetric});
  arrays_cast(NULL, &(array_span){result, stored_result, side * side}, 1, DTYPE_FP32,
              bf16_storage());

  for (int64_t at = 0; at < side * side; at++) {
    float sum = 0;
    for (int64_t k = 0; k < depth; k++) sum += x[at / side * depth + k] * x[at % side * depth + k];
    float expected = sum / 2 - 2 * addend[at];
    assert_true(fabsf(result[at] - expected) <= fabsf(expected) / 256);
  }
  free(x);
  free(addend);
  free(result);
  free(left.data);
  free(stored_addend);
  free(stored_result);
}

static void tiles_on_and_off_the_diagonal_give_every_element(void **state) {
  (void)state;
  for (int symmetric = 0; symmetric <= 1; symmetric++) {
    check_product(7, 3, symmetric);
    check_product(380, 9, symmetric);
    check_product(411, 133, symmetric);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(tiles_on_and_off_the_diagonal_give_every_element)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
