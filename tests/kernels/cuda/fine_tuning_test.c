// What the Llama family, packed examples, LoRA, frozen tensors and generation ask of the
// operations, on the GPU against the CPU.
#include "tests/kernels/cuda/exercise.h"

// What an exercise leaves out or changes.
enum { NO_TABLE = 1, FROZEN = 2, NO_INPUT_GRADIENT = 4, PACKED = 8, IN_PLACE = 16, ADDING = 32 };

// sequences, length, width, options
static void embedding(trial *arrays, const sizes size) {
  embedding_args args = trial_embedding(arrays, size[0], size[1], size[2], 11);
  if (size[3] & PACKED) args.positions = trial_positions(arrays, size[0], size[1], size[1] / 2);
  if (size[3] & NO_TABLE) args.position_table = args.d_position_table = NULL;
  if (size[3] & FROZEN) args.d_token_table = args.d_position_table = NULL;
  arrays->device->table->embedding_forward(arrays->device, &args);
  arrays->device->table->embedding_backward(arrays->device, &args);
}

// rows, width, options
static void rms_norm(trial *arrays, const sizes size) {
  layer_norm_args args = trial_layer_norm(arrays, size[0], size[1]);
  arrays->device->table->zero(arrays->device, args.mean, size[0] * sizeof(float));
  args.bias = args.d_bias = args.mean = NULL;
  if (size[2] & FROZEN) args.d_gain = NULL;
  if (size[2] & NO_INPUT_GRADIENT) {
    exercise_clear(arrays, args.d_input, size[0] * size[1]);
    args.d_input = NULL;
  }
  arrays->device->table->layer_norm_forward(arrays->device, &args);
  arrays->device->table->layer_norm_backward(arrays->device, &args);
}

// The columns from `margin` on of an array with that many more on both sides.
static void *slice(trial *arrays, const char *name, int64_t rows, int64_t columns, int64_t margin) {
  char *whole = trial_random(arrays, name, rows * (columns + 2 * margin), 1);
  return whole + margin * dtype_size(arrays->device->precision);
}

// rows, inputs, outputs, margin, options
static void adapter(trial *arrays, const sizes size) {
  int64_t rows = size[0], inputs = size[1], outputs = size[2], margin = size[3];
  linear_args args = trial_linear(arrays, rows, inputs, outputs, WITH_TRANSPOSE);
  exercise_clear(arrays, args.output, rows * outputs);
  exercise_clear(arrays, args.d_input, rows * inputs);
  args.scale = 0.75F;
  args.input_stride = inputs + 2 * margin;
  args.output_stride = outputs + 2 * margin;
  args.input = slice(arrays, "wide input", rows, inputs, margin);
  args.output = slice(arrays, "wide output", rows, outputs, margin);
  args.d_output = slice(arrays, "wide d_output", rows, outputs, margin);
  args.d_input = slice(arrays, "wide d_input", rows, inputs, margin);
  if (size[4] & IN_PLACE) {
    args.residual = args.output;
    args.d_residual = args.d_input;
  }
  if (size[4] & ADDING) {  // from arrays that are aligned where the results are not, or the reverse
    args.residual = trial_random(arrays, "residual", rows * args.output_stride, 1);
    args.d_residual = trial_random(arrays, "d_residual", rows * args.input_stride, 1);
  }
  if (size[4] & FROZEN) args.d_weight = NULL;
  if (size[4] & NO_INPUT_GRADIENT) args.d_input = NULL;
  arrays->device->table->linear_forward(arrays->device, &args);
  arrays->device->table->linear_backward(arrays->device, &args);
}

// rows, width, options
static void swiglu(trial *arrays, const sizes size) {
  swiglu_args args = trial_swiglu(arrays, size[0], size[1]);
  if (size[2] & IN_PLACE) {
    exercise_clear(arrays, args.d_input, 2 * size[0] * size[1]);
    args.input = args.d_input = trial_random(arrays, "large input", 2 * size[0] * size[1], 100);
  }
  arrays->device->table->swiglu_forward(arrays->device, &args);
  arrays->device->table->swiglu_backward(arrays->device, &args);
}

// sequences, length, heads, key heads, head width, the longest packed example
static void rotary(trial *arrays, const sizes size) {
  rotary_args args =
      trial_rotary(arrays, (rotary_args){size[0], size[1], size[2], size[3], size[4]});
  if (size[5]) args.positions = trial_positions(arrays, size[0], size[1], size[5]);
  arrays->device->table->rotary_forward(arrays->device, &args);
  arrays->device->table->rotary_backward(arrays->device, &args);
}

static attention_args attention_of(trial *arrays, const sizes size) {
  return trial_attention(arrays, (attention_args){.sequences = size[0],
                                                  .length = size[1],
                                                  .heads = size[2],
                                                  .key_heads = size[3],
                                                  .head_width = size[4],
                                                  .window = size[6]});
}

// as rotary, and the window
static void attention(trial *arrays, const sizes size) {
  attention_args args = attention_of(arrays, size);
  if (size[5]) args.positions = trial_positions(arrays, size[0], size[1], size[5]);
  arrays->device->table->attention_forward(arrays->device, &args);
  arrays->device->table->attention_backward(arrays->device, &args);
}

// the same, with the number of cached tokens for that of the example
static void cached_attention(trial *arrays, const sizes size) {
  attention_args args = attention_of(arrays, size);
  exercise_clear(arrays, args.d_qkv, size[0] * size[1] * (size[2] + 2 * size[3]) * size[4]);
  args.cached = size[5];
  args.capacity = args.cached + args.length + 3;
  args.cache = trial_random(arrays, "cache", size[0] * args.capacity * 2 * size[3] * size[4], 2);
  arrays->device->table->attention_forward(arrays->device, &args);
}

static void test_embedding(void **state) {
  (void)state;
  CHECK(embedding, {2, 7, 9, NO_TABLE}, {3, 100, 33, PACKED}, {2, 6, 64, PACKED | FROZEN},
        {2, 6, 8, FROZEN});
}

static void test_rms_norm(void **state) {
  (void)state;
  CHECK(rms_norm, {1, 1}, {3, 7, FROZEN}, {70, 257}, {9, 576, NO_INPUT_GRADIENT});
}

static void test_adapters(void **state) {
  (void)state;
  CHECK(adapter, {1, 8, 24, 8, IN_PLACE}, {33, 8, 64, 8, IN_PLACE}, {33, 8, 64, 8},
        {33, 64, 8, 0, IN_PLACE}, {33, 4, 30, 3, IN_PLACE}, {33, 16, 32, 4, ADDING},
        {33, 16, 32, 8, ADDING}, {20, 7, 9, 1, FROZEN}, {20, 16, 8, 8, NO_INPUT_GRADIENT},
        {20, 7, 9, 0, FROZEN | NO_INPUT_GRADIENT});
}

static void test_swiglu(void **state) {
  (void)state;
  CHECK(swiglu, {1, 1}, {3, 7}, {5, 8, IN_PLACE}, {40, 129, IN_PLACE}, {3, 1536});
}

static void test_rotary(void **state) {
  (void)state;
  CHECK(rotary, {1, 1, 1, 1, 2}, {2, 5, 4, 2, 6}, {2, 33, 3, 1, 20, 9}, {2, 9, 9, 3, 64, 4},
        {1, 7, 2, 2, 96}, {1, 7, 4, 1, 128, 3});
}

static void test_attention(void **state) {
  (void)state;
  CHECK(attention, {2, 19, 6, 2, 6}, {1, 140, 3, 1, 64}, {1, 70, 2, 1, 96}, {1, 9, 2, 2, 4, 0, 1},
        {1, 270, 1, 1, 8, 0, 7}, {1, 300, 1, 1, 16, 0, 100}, {2, 150, 2, 1, 10, 11},
        {1, 200, 2, 1, 128, 128}, {2, 330, 2, 1, 64, 150, 120}, {1, 170, 1, 1, 128, 0, 45});
}

// Their statistics do not fit the scratch memory at once.
static void test_large_attention_of_many_short_sequences(void **state) {
  (void)state;
  exercise_check_in(DTYPE_BF16, attention, (const sizes[]){{4100, 2, 1, 1, 2, 1}}, 1);
}

static void test_cached_attention(void **state) {
  (void)state;
  CHECK(cached_attention, {1, 1, 1, 1, 2, 0}, {2, 1, 4, 2, 6, 5}, {1, 1, 3, 1, 64, 200},
        {1, 140, 2, 1, 64, 0}, {2, 70, 2, 2, 96, 61}, {1, 3, 2, 1, 128, 190, 50});
}

static void test_large_llama_shapes(void **state) {
  (void)state;
  CHECK(rms_norm, {4096, 4096});
  CHECK(adapter, {2048, 16, 576, 192, IN_PLACE}, {2048, 576, 16, 0, IN_PLACE},
        {1, 576, 49152, 0, FROZEN});
  CHECK(swiglu, {2048, 1536});
  CHECK(rotary, {2, 1024, 9, 3, 64, 300});
  CHECK(attention, {2, 1024, 9, 3, 64, 300}, {1, 3000, 8, 2, 128, 0, 1000});
  CHECK(cached_attention, {1, 1, 32, 8, 128, 8000});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_embedding),
      cmocka_unit_test(test_rms_norm),
      cmocka_unit_test(test_adapters),
      cmocka_unit_test(test_swiglu),
      cmocka_unit_test(test_rotary),
      cmocka_unit_test(test_attention),
      cmocka_unit_test(test_large_attention_of_many_short_sequences),
      cmocka_unit_test(test_cached_attention),
      cmocka_unit_test(test_large_llama_shapes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
