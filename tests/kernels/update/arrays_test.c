#include "kernels/update/arrays.h"

#include <math.h>

#include "services/base/memory.h"
#include "tests/kernels/update/samples.h"
#include "tests/support/check.h"

// To nearest, ties to even, by the C library.
static double rounded(double x, dtype type) {
  if (type == DTYPE_FP32 || x == 0 || !isfinite(x)) return x;
  int digits = type == DTYPE_BF16 ? 7 : 10, bias = type == DTYPE_BF16 ? 127 : 15;
  double unit = ldexp(1, MAXIMUM(ilogb(x), 1 - bias) - digits);
  double near = nearbyint(x / unit) * unit;
  return fabs(near) >= ldexp(1, bias + 1) ? copysign(INFINITY, x) : near;
}

static void check_cast(pool *threads, const void *source, dtype from, dtype to, int64_t count,
                       int shift) {
  samples target = samples_create(to, count, shift, 1);
  arrays_cast(threads, &(array_span){target.data, source, count}, 1, to, from);
  for (int64_t i = 0; i < count; i++) {
    double expected = source ? rounded(samples_get(source, from, i), to) : 0;
    double actual = samples_get(target.data, to, i);
    if (actual == expected || (isnan(actual) && isnan(expected))) continue;
    fail_msg("%s to %s, element %ld of %ld: %a, not %a", dtype_name(from), dtype_name(to), i, count,
             actual, expected);
  }
  samples_destroy(&target);
}

static void casts_handle_every_length_and_alignment(void **state) {
  (void)state;
  FOR_EACH_ISA(set) {
    for (dtype from = 0; from < DTYPE_COUNT; from++) {
      for (int count = 0; count < 270; count++) {
        samples source = samples_create(from, count, count % 5, count);
        for (dtype to = 0; to < DTYPE_COUNT; to++) {
          check_cast(NULL, source.data, from, to, count, count % 7);
        }
        check_cast(NULL, NULL, DTYPE_FP32, from, count, 1);
        samples_destroy(&source);
      }
    }
  }
}

static void casts_round_ties_and_keep_special_values(void **state) {
  (void)state;
  enum { COUNT = 1 << 16 };
  static const uint32_t low_halves[] = {0, 0x1000, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff};
  static union {
    uint32_t bits[COUNT];
    float numbers[COUNT];
  } wide;
  static uint16_t narrow[COUNT];
  for (uint32_t i = 0; i < COUNT; i++) narrow[i] = (uint16_t)i;
  FOR_EACH_ISA(set) {
    for (dtype type = DTYPE_BF16; type < DTYPE_COUNT; type++) {
      check_cast(NULL, narrow, type, DTYPE_FP32, COUNT, 0);
      for (size_t k = 0; k < ARRAY_LENGTH(low_halves); k++) {
        for (uint32_t i = 0; i < COUNT; i++) wide.bits[i] = i << 16 | low_halves[k];
        check_cast(NULL, wide.numbers, DTYPE_FP32, type, COUNT, 0);
      }
    }
  }
}

static void large_casts_stream_to_any_alignment(void **state) {
  (void)state;
  enum { COUNT = (1 << 22) + 77 };
  pool *threads = pool_create(3);
  samples source = samples_create(DTYPE_FP32, COUNT, 1, 0);
  FOR_EACH_ISA(set) {
    check_cast(threads, source.data, DTYPE_FP32, DTYPE_FP32, COUNT, 5);
    check_cast(threads, source.data, DTYPE_FP32, DTYPE_BF16, COUNT, 3);
  }
  samples_destroy(&source);
  pool_destroy(threads);
}

// Spans of 0 to 300 elements, then one of several blocks; every seventh has no source.
static void sums_cover_each_span_once(void **state) {
  (void)state;
  enum { SPANS = 1000, COUNT = 400000 };
  pool *threads = pool_create(3);
  FOR_EACH_ISA(set) {
    for (dtype type = 0; type < DTYPE_COUNT; type++) {
      samples source = samples_create(type, COUNT, 3, 0);
      samples target = samples_create(DTYPE_FP32, COUNT, 1, 1);
      samples expected = samples_create(DTYPE_FP32, COUNT, 0, 1);
      array_span spans[SPANS];
      for (int64_t i = 0, start = 0; i < SPANS; start += spans[i++].count) {
        const void *from = (char *)source.data + start * dtype_size(type);
        spans[i] = (array_span){(float *)target.data + start, i % 7 ? from : NULL,
                                i + 1 < SPANS ? i % 301 : COUNT - start};
        for (int64_t k = 0; i % 7 && k < spans[i].count; k++) {
          ((float *)expected.data)[start + k] += (float)samples_get(from, type, k);
        }
      }
      assert_ok(
          arrays_run(threads, &(array_pass){spans, SPANS, DTYPE_FP32, type, .adds = true}, &error));
      assert_memory_equal(target.data, expected.data, target.bytes);
      samples_destroy(&source);
      samples_destroy(&target);
      samples_destroy(&expected);
    }
  }
  pool_destroy(threads);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(casts_handle_every_length_and_alignment),
      cmocka_unit_test(casts_round_ties_and_keep_special_values),
      cmocka_unit_test(large_casts_stream_to_any_alignment),
      cmocka_unit_test(sums_cover_each_span_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
