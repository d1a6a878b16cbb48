#include <stdlib.h>

#include "tests/kernels/cpu/harness.h"

typedef struct shape {
  int64_t sequences, length, heads, width;
  double magnitude;
  int64_t key_heads, window;
  int64_t example;  // the length of the first that is packed into a sequence, or 0
} shape;

typedef struct arrays {
  array qkv, d_output, output, log_sum_exp, d_qkv;
  int32_t *positions;
} arrays;

static double dot(const double *a, const double *b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

static void add_scaled(double *sum, double scale, const double *term, int64_t count) {
  for (int64_t i = 0; i < count; i++) sum[i] += scale * term[i];
}

static void attend(shape s, const arrays *a, int64_t sequence, int64_t head, int64_t token) {
  int64_t stride = (s.heads + 2 * s.key_heads) * s.width, row = sequence * s.length + token;
  int64_t query = row * stride + head * s.width, result = (row * s.heads + head) * s.width;
  int64_t keys = sequence * s.length * stride + (s.heads + head * s.key_heads / s.heads) * s.width;
  int64_t values = keys + s.key_heads * s.width;
  int64_t first = a->positions ? token - a->positions[row] : 0;
  if (s.window) first = MAXIMUM(first, token - s.window + 1);
  const double *qkv = a->qkv.values, *d_output = a->d_output.values + result;
  double *weights = memory_new(double, (size_t)token + 1);
  double scale = 1 / sqrt((double)s.width), total = 0, mean = 0;
  for (int64_t t = first; t <= token; t++) {
    weights[t] = exp(scale * dot(qkv + query, qkv + keys + t * stride, s.width));
    total += weights[t];
    mean += weights[t] * dot(d_output, qkv + values + t * stride, s.width);
  }
  a->log_sum_exp.values[(sequence * s.heads + head) * s.length + token] = log(total);
  for (int64_t t = first; t <= token; t++) {
    int64_t key = keys + t * stride, value = values + t * stride;
    double weight = weights[t] / total;
    double d_score = scale * weight * (dot(d_output, qkv + value, s.width) - mean / total);
    add_scaled(a->output.values + result, weight, qkv + value, s.width);
    add_scaled(a->d_qkv.values + value, weight, d_output, s.width);
    add_scaled(a->d_qkv.values + key, d_score, qkv + query, s.width);
    add_scaled(a->d_qkv.values + query, d_score, qkv + key, s.width);
  }
  free(weights);
}

// Examples of changing lengths, down to 1.
static int32_t *pack_examples(shape s) {
  int32_t *positions = memory_new(int32_t, (size_t)(s.sequences * s.length));
  for (int64_t row = 1, length = s.example; row < s.sequences * s.length; row++) {
    if (row % s.length && positions[row - 1] + 1 < length) {
      positions[row] = positions[row - 1] + 1;
    } else {
      length = length == 1 ? s.example : (length + 3) / 4;
    }
  }
  return positions;
}

// The inputs, and in the `values` of the others what is expected.
static arrays expect(shape s, dtype type) {
  if (!s.key_heads) s.key_heads = s.heads;
  int64_t rows = s.sequences * s.length, queries = rows * s.heads;
  arrays a = {.qkv = array_random(type, rows * (s.heads + 2 * s.key_heads) * s.width, s.magnitude)};
  a.d_output = array_random(type, queries * s.width, 1);
  a.output = array_unwritten(type, queries * s.width);
  a.log_sum_exp = array_unwritten(DTYPE_FP32, queries);
  a.d_qkv = array_unwritten(type, a.qkv.count);
  a.positions = s.example ? pack_examples(s) : NULL;
  for (int64_t i = 0; i < queries; i++) {
    attend(s, &a, i / s.length / s.heads, i / s.length % s.heads, i % s.length);
  }
  return a;
}

static attention_args describe(shape s, const arrays *a) {
  return (attention_args){.sequences = s.sequences,
                          .length = s.length,
                          .heads = s.heads,
                          .head_width = s.width,
                          .key_heads = s.key_heads,
                          .window = s.window,
                          .positions = a->positions,
                          .qkv = a->qkv.data,
                          .output = a->output.data,
                          .log_sum_exp = a->log_sum_exp.data,
                          .d_output = a->d_output.data,
                          .d_qkv = a->d_qkv.data};
}

// In bf16 the weights, the scores' gradients and the output are rounded before they are used.
static double rounding_of(const device *cpu) { return cpu->precision == DTYPE_BF16 ? 0x1p-8 : 0; }

static void check_attention(device *cpu, const void *sizes) {
  shape s = *(const shape *)sizes;
  arrays a = expect(s, cpu->precision);
  attention_args args = describe(s, &a);
  cpu->table->attention_forward(cpu, &args);
  cpu->table->attention_backward(cpu, &args);
  free(a.positions);
  assert_matches(a.log_sum_exp);
  assert_matches_within(a.output, rounding_of(cpu));
  assert_matches_within(a.d_qkv, rounding_of(cpu) * s.magnitude);
}

// Copies tokens [first, first + length) of each sequence of `whole` to or from `piece`.
static void copy_piece(shape s, array whole, array piece, int64_t first, int64_t length, bool out) {
  size_t row = (size_t)(whole.count / s.sequences / s.length) * dtype_size(whole.type);
  for (int64_t sequence = 0; sequence < s.sequences; sequence++) {
    char *in_whole = (char *)whole.data + (size_t)(sequence * s.length + first) * row;
    char *in_piece = (char *)piece.data + (size_t)(sequence * length) * row;
    memcpy(out ? in_piece : in_whole, out ? in_whole : in_piece, (size_t)length * row);
  }
}

static void check_cache(device *cpu, const void *sizes) {
  static const int64_t lengths[] = {1, 5, 1, 1, 66, 1, 2};
  shape s = *(const shape *)sizes;
  arrays a = expect(s, cpu->precision);
  array qkv = array_unwritten(cpu->precision, a.qkv.count);
  array output = array_unwritten(cpu->precision, a.output.count);
  attention_args args = describe(s, &a);
  args.qkv = qkv.data;
  args.output = output.data;
  args.capacity = s.length + 1;
  args.cache =
      array_unwritten(cpu->precision, s.sequences * args.capacity * 2 * s.key_heads * s.width).data;
  for (size_t i = 0; args.cached < s.length; i++, args.cached += args.length) {
    args.length = MINIMUM(lengths[i % ARRAY_LENGTH(lengths)], s.length - args.cached);
    copy_piece(s, a.qkv, qkv, args.cached, args.length, true);
    cpu->table->attention_forward(cpu, &args);
    copy_piece(s, a.output, output, args.cached, args.length, false);
  }
  assert_matches_within(a.output, rounding_of(cpu));
}

static void lengths_around_vectors_and_blocks(void **state) {
  (void)state;
  static const shape shapes[] = {{1, 1, 1, 1, 2},   {2, 3, 2, 5, 2},    {1, 8, 4, 16, 2},
                                 {2, 17, 3, 9, 2},  {1, 33, 1, 1, 2},   {1, 64, 2, 64, 2},
                                 {2, 65, 2, 17, 2}, {1, 129, 2, 65, 2}, {1, 256, 1, 32, 2},
                                 {1, 401, 1, 8, 2}, {1, 1100, 1, 3, 2}};
  for (size_t i = 0; i < ARRAY_LENGTH(shapes); i++) harness_run(check_attention, &shapes[i]);
}

static void scores_whose_exponentials_overflow_fp32(void **state) {
  (void)state;
  harness_run(check_attention, &(shape){1, 70, 2, 16, 10});
}

static void shared_keys_windows_and_packed_examples(void **state) {
  (void)state;
  static const shape shapes[] = {{2, 19, 6, 6, 2, .key_heads = 2},
                                 {1, 70, 3, 96, 2, .key_heads = 1},
                                 {1, 9, 2, 4, 2, .window = 1},
                                 {1, 210, 2, 8, 2, .window = 7},
                                 {1, 290, 1, 8, 2, .window = 100},
                                 {1, 470, 1, 24, 2, .window = 230},
                                 {1, 500, 1, 8, 2, .example = 215},
                                 {2, 97, 2, 10, 2, .example = 11},
                                 {1, 60, 2, 128, 2, .key_heads = 1, .example = 48},
                                 {2, 330, 4, 8, 2, .key_heads = 2, .window = 120, .example = 150}};
  for (size_t i = 0; i < ARRAY_LENGTH(shapes); i++) harness_run(check_attention, &shapes[i]);
}

static void tokens_that_follow_a_cache(void **state) {
  (void)state;
  harness_run(check_cache, &(shape){2, 90, 4, 18, 2, .key_heads = 2});
  harness_run(check_cache, &(shape){1, 160, 2, 64, 2, .key_heads = 2, .window = 20});
  harness_run(check_cache,
              &(shape){1, 1060, 1, 4, 2, .key_heads = 1});  // in several pieces of keys
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(lengths_around_vectors_and_blocks),
                                     cmocka_unit_test(scores_whose_exponentials_overflow_fp32),
                                     cmocka_unit_test(shared_keys_windows_and_packed_examples),
                                     cmocka_unit_test(tokens_that_follow_a_cache)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
