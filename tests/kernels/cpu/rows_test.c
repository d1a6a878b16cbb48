// The operations that go along rows, at widths around those of the vectors.
#include <complex.h>

#include "tests/kernels/cpu/harness.h"

enum { SEQUENCES = 2, LENGTH = 5, ROWS = SEQUENCES * LENGTH };

static void at_all_widths(void **state) {
  static const int64_t widths[] = {1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 100, 257};
  for (size_t i = 0; i < ARRAY_LENGTH(widths); i++) harness_run((harness_case *)*state, &widths[i]);
}

static const int32_t POSITIONS[ROWS] = {0, 1, 0, 1, 2, 0, 0, 1, 2, 3};

static int64_t position_of(const int32_t *positions, int64_t row) {
  return positions ? positions[row] : row % LENGTH;
}

static void check_embedding(device *cpu, int64_t width, const int32_t *positions, bool placed) {
  static const int32_t tokens[ROWS] = {3, 0, 6, 3, 3, 1, 6, 0, 2, 3};
  const int64_t vocabulary = 7;
  array token_table = array_random_weights(cpu->precision, vocabulary * width, 1);
  array position_table = array_random_weights(cpu->precision, (LENGTH + 1) * width, 1);
  array d_output = array_random(cpu->precision, ROWS * width, 1);
  array output = array_unwritten(cpu->precision, ROWS * width);
  array d_token_table = array_random_weights(DTYPE_FP32, token_table.count, 1);
  array d_position_table = array_random_weights(DTYPE_FP32, position_table.count, 1);
  embedding_args args = {SEQUENCES,
                         LENGTH,
                         width,
                         vocabulary,
                         tokens,
                         positions,
                         token_table.data,
                         placed ? position_table.data : NULL,
                         output.data,
                         d_output.data,
                         d_token_table.data,
                         placed ? d_position_table.data : NULL};
  cpu->table->embedding_forward(cpu, &args);
  cpu->table->embedding_backward(cpu, &args);
  args.d_token_table = args.d_position_table = NULL;
  cpu->table->embedding_backward(cpu, &args);

  for (int64_t at = 0; at < output.count; at++) {
    int64_t token = tokens[at / width] * width + at % width;
    int64_t position = position_of(positions, at / width) * width + at % width;
    output.values[at] = token_table.values[token] + placed * position_table.values[position];
    d_token_table.values[token] += d_output.values[at];
    d_position_table.values[position] += placed * d_output.values[at];
  }
  assert_matches(output);
  assert_matches(d_token_table);
  assert_matches(d_position_table);
}

static void embedding(device *cpu, const void *sizes) {
  check_embedding(cpu, *(const int64_t *)sizes, NULL, true);
  check_embedding(cpu, *(const int64_t *)sizes, POSITIONS, true);
  check_embedding(cpu, *(const int64_t *)sizes, NULL, false);
}

typedef struct norm_arrays {
  array input, gain, bias, d_output, output, mean, inverse_deviation, d_input, d_gain, d_bias;
} norm_arrays;

// Through the whole Jacobian, entry by entry.
static void normalize_row(const norm_arrays *a, int64_t row, double epsilon, bool centered) {
  int64_t width = a->gain.count, at = row * width;
  const double *x = a->input.values + at, *d_output = a->d_output.values + at;
  double mean = 0, variance = epsilon, share = 1 / (double)width;
  for (int64_t i = 0; i < width; i++) mean += centered * x[i] * share;
  for (int64_t i = 0; i < width; i++) variance += (x[i] - mean) * (x[i] - mean) * share;
  double deviation = sqrt(variance);
  a->mean.values[row] = mean;
  a->inverse_deviation.values[row] = 1 / deviation;
  for (int64_t i = 0; i < width; i++) {
    a->output.values[at + i] =
        (x[i] - mean) / deviation * a->gain.values[i] + centered * a->bias.values[i];
    a->d_gain.values[i] += d_output[i] * (x[i] - mean) / deviation;
    a->d_bias.values[i] += centered * d_output[i];
    for (int64_t j = 0; j < width; j++) {
      double slope = (i == j) - centered * share - share * (x[i] - mean) * (x[j] - mean) / variance;
      a->d_input.values[at + j] += d_output[i] * a->gain.values[i] * slope / deviation;
    }
  }
}

static void check_layer_norm(device *cpu, int64_t width, bool residual, bool centered) {
  dtype type = cpu->precision;
  norm_arrays a = {.input = array_random(type, ROWS * width, 2)};
  for (int64_t i = 0; i < width; i++) array_set(a.input, i, a.input.values[i] + 30);
  a.gain = array_random_weights(type, width, 2);
  a.bias = array_random_weights(type, width, 1);
  a.d_output = array_random(type, ROWS * width, 1);
  a.output = array_unwritten(type, ROWS * width);
  a.mean = array_unwritten(DTYPE_FP32, ROWS);
  a.inverse_deviation = array_unwritten(DTYPE_FP32, ROWS);
  a.d_input = residual ? array_random(type, ROWS * width, 1) : array_unwritten(type, ROWS * width);
  a.d_gain = array_random_weights(DTYPE_FP32, width, 1);
  a.d_bias = array_random_weights(DTYPE_FP32, width, 1);
  layer_norm_args args = {.rows = ROWS,
                          .width = width,
                          .epsilon = 0.01F,
                          .input = a.input.data,
                          .gain = a.gain.data,
                          .bias = centered ? a.bias.data : NULL,
                          .output = a.output.data,
                          .mean = centered ? a.mean.data : NULL,
                          .inverse_deviation = a.inverse_deviation.data,
                          .d_output = a.d_output.data,
                          .d_residual = residual ? a.d_input.data : NULL,
                          .d_input = a.d_input.data,
                          .d_gain = a.d_gain.data,
                          .d_bias = centered ? a.d_bias.data : NULL};
  cpu->table->layer_norm_forward(cpu, &args);
  if (!residual) {  // the input's gradient and the weights', each without the other
    layer_norm_args frozen = args;
    args.d_input = frozen.d_gain = frozen.d_bias = NULL;
    cpu->table->layer_norm_backward(cpu, &frozen);
  }
  cpu->table->layer_norm_backward(cpu, &args);

  for (int64_t row = 0; row < ROWS; row++) normalize_row(&a, row, args.epsilon, centered);
  assert_matches(a.output);
  if (centered) assert_matches(a.mean);
  assert_matches(a.inverse_deviation);
  assert_matches(a.d_input);
  assert_matches(a.d_gain);
  assert_matches(a.d_bias);
}

static void layer_norm(device *cpu, const void *sizes) {
  check_layer_norm(cpu, *(const int64_t *)sizes, false, true);
  check_layer_norm(cpu, *(const int64_t *)sizes, true, true);
}

static void rms_norm(device *cpu, const void *sizes) {
  check_layer_norm(cpu, *(const int64_t *)sizes, false, false);
  check_layer_norm(cpu, *(const int64_t *)sizes, true, false);
}

static double plain_gelu(double x) {
  return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

static void check_gelu(device *cpu, int64_t count, double magnitude) {
  array input = array_random(cpu->precision, count, magnitude);
  array output = array_unwritten(cpu->precision, count);
  array gradient = array_random(cpu->precision, count, 1);
  gelu_args args = {count, input.data, output.data, gradient.data, gradient.data};
  cpu->table->gelu_forward(cpu, &args);
  cpu->table->gelu_backward(cpu, &args);

  for (int64_t i = 0; i < count; i++) {
    double x = input.values[i], step = 1e-5;
    output.values[i] = plain_gelu(x);
    gradient.values[i] *= (plain_gelu(x + step) - plain_gelu(x - step)) / (2 * step);
  }
  assert_matches(output);
  assert_matches(gradient);
}

static void gelu(device *cpu, const void *sizes) {
  check_gelu(cpu, *(const int64_t *)sizes, 4);
  check_gelu(cpu, *(const int64_t *)sizes, 1000);
}

static double plain_silu(double x) { return x / (1 + exp(-x)); }

static void check_swiglu(device *cpu, int64_t width, double magnitude, bool in_place) {
  array input = array_random(cpu->precision, 2 * width * ROWS, magnitude);
  array output = array_unwritten(cpu->precision, ROWS * width);
  array d_output = array_random(cpu->precision, output.count, 1);
  array d_input = in_place ? input : array_unwritten(cpu->precision, input.count);
  swiglu_args args = {ROWS, width, input.data, output.data, d_output.data, d_input.data};
  cpu->table->swiglu_forward(cpu, &args);
  cpu->table->swiglu_backward(cpu, &args);

  for (int64_t i = 0; i < output.count; i++) {
    int64_t at = i + i / width * width;
    double gate = input.values[at], up = input.values[at + width], step = 1e-5;
    double slope = (plain_silu(gate + step) - plain_silu(gate - step)) / (2 * step);
    output.values[i] = plain_silu(gate) * up;
    d_input.values[at] = d_output.values[i] * up * slope;
    d_input.values[at + width] = d_output.values[i] * plain_silu(gate);
  }
  assert_matches(output);
  assert_matches(d_input);
}

static void swiglu(device *cpu, const void *sizes) {
  check_swiglu(cpu, *(const int64_t *)sizes, 4, false);
  check_swiglu(cpu, *(const int64_t *)sizes, 500, true);
}

static double angle_of(int64_t position, int64_t pair) {
  return (double)position / (1 + 0.3 * (double)pair);
}

// The two elements are a complex number.
static void turn(double *real, int64_t distance, double angle) {
  double complex turned = (real[0] + I * real[distance]) * cexp(I * angle);
  real[0] = creal(turned);
  real[distance] = cimag(turned);
}

static void check_rotary(device *cpu, int64_t half, const int32_t *positions) {
  const int64_t heads = 4, key_heads = 2, all = heads + 2 * key_heads, width = 2 * half;
  array table = array_random(DTYPE_FP32, LENGTH * width, 1);
  for (int64_t i = 0; i < table.count; i++) {
    double angle = angle_of(i / width, i % half);
    array_set(table, i, i % width < half ? cos(angle) : sin(angle));
  }
  array qkv = array_random(cpu->precision, ROWS * all * width, 1);
  array d_qkv = array_random(cpu->precision, qkv.count, 1);
  rotary_args args = {SEQUENCES, LENGTH,     heads,    key_heads, width,
                      positions, table.data, qkv.data, d_qkv.data};
  cpu->table->rotary_forward(cpu, &args);
  cpu->table->rotary_backward(cpu, &args);

  for (int64_t at = 0; at < qkv.count; at++) {
    if (at % width >= half || at / width % all >= heads + key_heads) continue;
    double angle = angle_of(position_of(positions, at / width / all), at % width);
    turn(qkv.values + at, half, angle);
    turn(d_qkv.values + at, half, -angle);
  }
  assert_matches(qkv);
  assert_matches(d_qkv);
}

static void rotary(device *cpu, const void *sizes) {
  check_rotary(cpu, *(const int64_t *)sizes, NULL);
  check_rotary(cpu, *(const int64_t *)sizes, POSITIONS);
}

// The logits lie around `level`.
static void check_cross_entropy(device *cpu, int64_t vocabulary, double level, bool in_place) {
  array logits = array_random(cpu->precision, ROWS * vocabulary, 5);
  for (int64_t i = 0; i < logits.count; i++) array_set(logits, i, logits.values[i] + level);
  array losses = array_unwritten(DTYPE_FP32, ROWS);
  int32_t targets[ROWS];
  for (int row = 0; row < ROWS; row++) targets[row] = (int32_t)(vocabulary - 1 - row % vocabulary);
  targets[3] = -100;
  cross_entropy_args args = {
      ROWS, vocabulary, logits.data, targets, losses.data, in_place ? logits.data : NULL, 0.25F};
  cpu->table->cross_entropy(cpu, &args);

  for (int64_t row = 0; row < ROWS; row++) {
    double *x = logits.values + row * vocabulary, total = 0;
    for (int64_t i = 0; i < vocabulary; i++) total += exp(x[i]);
    if (targets[row] >= 0) losses.values[row] = log(total) - x[targets[row]];
    for (int64_t i = 0; in_place && i < vocabulary; i++) {
      x[i] = targets[row] < 0 ? 0 : args.scale * (exp(x[i]) / total - (i == targets[row]));
    }
  }
  assert_matches(losses);
  assert_matches(logits);
}

static void cross_entropy(device *cpu, const void *sizes) {
  check_cross_entropy(cpu, *(const int64_t *)sizes, 0, false);
  check_cross_entropy(cpu, *(const int64_t *)sizes, 200, true);
  check_cross_entropy(cpu, *(const int64_t *)sizes, -200, true);
}

#define OPERATION(run) {.name = #run, .test_func = at_all_widths, .initial_state = (void *)(run)}

int main(void) {
  const struct CMUnitTest tests[] = {
      OPERATION(embedding), OPERATION(layer_norm), OPERATION(rms_norm),     OPERATION(gelu),
      OPERATION(swiglu),    OPERATION(rotary),     OPERATION(cross_entropy)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
