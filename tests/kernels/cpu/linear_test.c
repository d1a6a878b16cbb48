#include "tests/kernels/cpu/harness.h"

typedef struct shape {
  int64_t rows, inputs, outputs;
  bool transposed, biased, residual;
} shape;

static void check_linear(device *cpu, const void *sizes) {
  shape s = *(const shape *)sizes;
  dtype type = cpu->precision;
  array input = array_random(type, s.rows * s.inputs, 1);
  array weight = array_random_weights(type, s.inputs * s.outputs, 1);
  array bias = array_random_weights(type, s.outputs, 1);
  array residual = array_random(type, s.rows * s.outputs, 1);
  array d_output = array_random(type, s.rows * s.outputs, 1);
  array output = array_unwritten(type, s.rows * s.outputs);
  array d_input = array_unwritten(type, s.rows * s.inputs);
  array d_weight = array_random_weights(DTYPE_FP32, weight.count, 1);
  array d_bias = array_random_weights(DTYPE_FP32, s.outputs, 1);
  linear_args args = {.rows = s.rows,
                      .inputs = s.inputs,
                      .outputs = s.outputs,
                      .input = input.data,
                      .weight = weight.data,
                      .transposed = s.transposed,
                      .bias = s.biased ? bias.data : NULL,
                      .residual = s.residual ? residual.data : NULL,
                      .output = output.data,
                      .d_output = d_output.data,
                      .d_input = d_input.data,
                      .d_weight = d_weight.data,
                      .d_bias = s.biased ? d_bias.data : NULL};
  cpu->table->linear_forward(cpu, &args);
  cpu->table->linear_backward(cpu, &args);

  for (int64_t at = 0; at < output.count; at++) {
    int64_t row = at / s.outputs, o = at % s.outputs;
    output.values[at] = s.biased * bias.values[o] + s.residual * residual.values[at];
    d_bias.values[o] += s.biased * d_output.values[at];
    for (int64_t i = 0; i < s.inputs; i++) {
      int64_t w = s.transposed ? o * s.inputs + i : i * s.outputs + o;
      output.values[at] += input.values[row * s.inputs + i] * weight.values[w];
      d_input.values[row * s.inputs + i] += d_output.values[at] * weight.values[w];
      d_weight.values[w] += d_output.values[at] * input.values[row * s.inputs + i];
    }
  }
  assert_matches(output);
  assert_matches(d_input);
  assert_matches(d_weight);
  assert_matches(d_bias);
}

static void check_both_layouts(int64_t rows, int64_t inputs, int64_t outputs, unsigned extras) {
  for (int transposed = 0; transposed <= 1; transposed++) {
    harness_run(check_linear, &(shape){rows, inputs, outputs, transposed, extras & 1, extras & 2});
  }
}

static void sizes_around_a_tile(void **state) {
  (void)state;
  static const int64_t sizes[] = {1, 2, 5, 6, 7, 8, 15, 16, 17, 33, 63, 64, 65};
  const unsigned count = ARRAY_LENGTH(sizes);
  for (unsigned i = 0; i < count; i++) {
    check_both_layouts(sizes[i], sizes[(i + 4) % count], sizes[(i + 7) % count], i);
  }
  check_both_layouts(1, 1, 1, 3);
}

static void sizes_past_a_block(void **state) {
  (void)state;
  check_both_layouts(1543, 7, 19, 3);
  check_both_layouts(13, 1543, 70, 3);
  check_both_layouts(13, 20, 1601, 3);
  check_both_layouts(20, 400, 401, 0);
  check_both_layouts(139, 131, 133, 1);
  check_both_layouts(144, 129, 272, 3);
  harness_run(check_linear, &(shape){131, 600, 133, true});
}

static void one_row(void **state) {
  (void)state;
  check_both_layouts(1, 67, 2051, 3);
  check_both_layouts(1, 130, 33, 0);
}

// As LoRA's: scaled, on some columns of wider arrays, and adding to what they hold. Each gradient
// is asked for alone.
static void check_adapter(device *cpu, const void *sizes) {
  shape s = *(const shape *)sizes;
  dtype type = cpu->precision;
  const int64_t skipped = 3, input_stride = s.inputs + 5, output_stride = s.outputs + 7;
  const size_t offset = (size_t)skipped * dtype_size(type);
  array input = array_random(type, s.rows * input_stride, 1);
  array weight = array_random_weights(type, s.inputs * s.outputs, 1);
  array output = array_random(type, s.rows * output_stride, 1);
  array d_output = array_random(type, output.count, 1);
  array d_input = array_random(type, input.count, 1);
  array d_weight = array_random_weights(DTYPE_FP32, weight.count, 1);
  linear_args args = {s.rows,
                      s.inputs,
                      s.outputs,
                      input_stride,
                      output_stride,
                      .scale = -1.5F,
                      .input = (char *)input.data + offset,
                      .weight = weight.data,
                      .transposed = s.transposed,
                      .residual = (char *)output.data + offset,
                      .output = (char *)output.data + offset,
                      .d_output = (char *)d_output.data + offset,
                      .d_weight = d_weight.data};
  cpu->table->linear_forward(cpu, &args);
  cpu->table->linear_backward(cpu, &args);
  args.input = args.d_weight = NULL;
  args.d_residual = args.d_input = (char *)d_input.data + offset;
  cpu->table->linear_backward(cpu, &args);

  for (int64_t w = 0; w < weight.count; w++) {
    int64_t i = skipped + (s.transposed ? w % s.inputs : w / s.outputs);
    int64_t o = skipped + (s.transposed ? w / s.inputs : w % s.outputs);
    for (int64_t row = 0; row < s.rows; row++, i += input_stride, o += output_stride) {
      output.values[o] += args.scale * input.values[i] * weight.values[w];
      d_input.values[i] += args.scale * d_output.values[o] * weight.values[w];
      d_weight.values[w] += args.scale * d_output.values[o] * input.values[i];
    }
  }
  assert_matches(output);
  assert_matches(d_input);
  assert_matches(d_weight);
}

static void adapters_on_slices(void **state) {
  (void)state;
  static const shape shapes[] = {{1, 9, 70, true},    {1, 70, 9, false}, {35, 300, 8, true},
                                 {270, 16, 67, true}, {7, 1, 1, false},  {130, 128, 132, true}};
  for (size_t i = 0; i < ARRAY_LENGTH(shapes); i++) harness_run(check_adapter, &shapes[i]);
}

// Gradients and weights differ by many orders of magnitude, and so do rare and common tokens.
static void check_scales(device *cpu, const void *sizes) {
  (void)sizes;
  const int64_t side = 192, depth = 128, zero_row = 5;
  array input = array_random(cpu->precision, side * depth, 1);
  array weight = array_random(cpu->precision, side * depth, 1);
  array output = array_unwritten(cpu->precision, side * side);
  double scales[192];
  for (int i = 0; i < side; i++) scales[i] = ldexp(1, i * 37 % 81 - 40);
  for (int64_t i = 0; i < input.count; i++) {
    array_set(input, i, i / depth == zero_row ? 0 : input.values[i] * scales[i / depth]);
    array_set(weight, i, weight.values[i] * scales[i / depth]);
  }
  cpu->table->linear_forward(
      cpu, &(linear_args){side, depth, side, .input = input.data, .weight = weight.data,
                          .transposed = true, .output = output.data});

  for (int64_t at = 0; at < output.count; at++) {
    int64_t row = at / side, column = at % side;
    double scale = scales[row] * scales[column], sum = 0;
    for (int64_t k = 0; k < depth; k++) {
      sum += input.values[row * depth + k] * weight.values[column * depth + k];
    }
    assert_true(row != zero_row || array_get(output, at) == 0);
    array_set(output, at, array_get(output, at) / scale);
    output.values[at] = sum / scale;
  }
  assert_matches(output);
}

static void each_output_is_accurate_at_its_own_scale(void **state) {
  (void)state;
  harness_run(check_scales, NULL);
}

static void threads_change_no_bit_of_tiles(void **state) {
  (void)state;
  enum { SIDE = 208, THREADS = 4 };
  static float values[SIDE * SIDE], outputs[THREADS][SIDE * SIDE];
  for (int i = 0; i < SIDE * SIDE; i++) values[i] = sinf((float)i);
  for (matrix_engine engine = ENGINE_TILES; engine <= ENGINE_PAIRED; engine++) {
    for (int i = 0; i < THREADS; i++) {
      device *cpu = NULL;
      assert_ok((cpu = cpu_open_engine(DTYPE_FP32, i + 1, engine, &error)) != NULL);
      cpu->table->linear_forward(cpu, &(linear_args){SIDE, SIDE, SIDE, .input = values,
                                                     .weight = values, .output = outputs[i]});
      cpu->table->destroy(cpu);
      assert_memory_equal(outputs[i], outputs[0], sizeof values);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(sizes_around_a_tile),
                                     cmocka_unit_test(sizes_past_a_block),
                                     cmocka_unit_test(one_row),
                                     cmocka_unit_test(adapters_on_slices),
                                     cmocka_unit_test(each_output_is_accurate_at_its_own_scale),
                                     cmocka_unit_test(threads_change_no_bit_of_tiles)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
