#include <stdlib.h>

#include "tests/kernels/cpu/harness.h"

typedef struct shape {
  int64_t sequences, length, heads, width;
  double magnitude;
} shape;

typedef struct arrays {
  array qkv, d_output, output, log_sum_exp, d_qkv;
} arrays;

static double dot(const double *a, const double *b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

static void add_scaled(double *sum, double scale, const double *term, int64_t count) {
  for (int64_t i = 0; i < count; i++) sum[i] += scale * term[i];
}

static void attend(shape s, const arrays *a, int64_t sequence, int64_t head, int64_t position) {
  int64_t all = s.heads * s.width, first = sequence * s.length * 3 * all + head * s.width;
  int64_t query = first + position * 3 * all;
  int64_t result = (sequence * s.length + position) * all + head * s.width;
  const double *qkv = a->qkv.values, *d_output = a->d_output.values + result;
  double *weights = memory_new(double, (size_t)position + 1);
  double scale = 1 / sqrt((double)s.width), total = 0, mean = 0;
  for (int64_t t = 0; t <= position; t++) {
    weights[t] = exp(scale * dot(qkv + query, qkv + first + (3 * t + 1) * all, s.width));
    total += weights[t];
    mean += weights[t] * dot(d_output, qkv + first + (3 * t + 2) * all, s.width);
  }
  a->log_sum_exp.values[(sequence * s.heads + head) * s.length + position] = log(total);
  for (int64_t t = 0; t <= position; t++) {
    int64_t key = first + (3 * t + 1) * all, value = key + all;
    double weight = weights[t] / total;
    double d_score = scale * weight * (dot(d_output, qkv + value, s.width) - mean / total);
    add_scaled(a->output.values + result, weight, qkv + value, s.width);
    add_scaled(a->d_qkv.values + value, weight, d_output, s.width);
    add_scaled(a->d_qkv.values + key, d_score, qkv + query, s.width);
    add_scaled(a->d_qkv.values + query, d_score, qkv + key, s.width);
  }
  free(weights);
}

static void check_attention(device *cpu, const void *sizes) {
  shape s = *(const shape *)sizes;
  dtype type = cpu->precision;
  int64_t queries = s.sequences * s.heads * s.length;
  arrays a = {.qkv = array_random(type, 3 * queries * s.width, s.magnitude)};
  a.d_output = array_random(type, queries * s.width, 1);
  a.output = array_unwritten(type, queries * s.width);
  a.log_sum_exp = array_unwritten(DTYPE_FP32, queries);
  a.d_qkv = array_unwritten(type, a.qkv.count);
  attention_args args = {.sequences = s.sequences,
                         .length = s.length,
                         .heads = s.heads,
                         .head_width = s.width,
                         .qkv = a.qkv.data,
                         .output = a.output.data,
                         .log_sum_exp = a.log_sum_exp.data,
                         .d_output = a.d_output.data,
                         .d_qkv = a.d_qkv.data};
  cpu->table->attention_forward(cpu, &args);
  cpu->table->attention_backward(cpu, &args);

  for (int64_t i = 0; i < queries; i++) {
    attend(s, &a, i / s.length / s.heads, i / s.length % s.heads, i % s.length);
  }
  // In bf16 the weights, the scores' gradients and the output are rounded before they are used.
  double rounding = type == DTYPE_BF16 ? 0x1p-8 : 0;
  assert_matches(a.log_sum_exp);
  assert_matches_within(a.output, rounding);
  assert_matches_within(a.d_qkv, rounding * s.magnitude);
}

static void lengths_around_vectors_and_blocks(void **state) {
  (void)state;
  static const shape shapes[] = {{1, 1, 1, 1, 2},   {2, 3, 2, 5, 2},    {1, 8, 4, 16, 2},
                                 {2, 17, 3, 9, 2},  {1, 33, 1, 1, 2},   {1, 64, 2, 64, 2},
                                 {2, 65, 2, 17, 2}, {1, 129, 2, 65, 2}, {1, 256, 1, 32, 2},
                                 {1, 401, 1, 8, 2}};
  for (size_t i = 0; i < ARRAY_LENGTH(shapes); i++) harness_run(check_attention, &shapes[i]);
}

static void scores_whose_exponentials_overflow_fp32(void **state) {
  (void)state;
  harness_run(check_attention, &(shape){1, 70, 2, 16, 10});
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(lengths_around_vectors_and_blocks),
                                     cmocka_unit_test(scores_whose_exponentials_overflow_fp32)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
