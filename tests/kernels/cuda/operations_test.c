// GPT-2's operations, forward and backward, on the GPU against the CPU.
#include "tests/kernels/cuda/exercise.h"

static void embedding(trial *arrays, const sizes size) {
  embedding_args args = trial_embedding(arrays, size[0], size[1], size[2], size[3]);
  arrays->device->table->embedding_forward(arrays->device, &args);
  arrays->device->table->embedding_backward(arrays->device, &args);
}

enum { APART, IN_PLACE, WITHOUT };

static void layer_norm(trial *arrays, const sizes size) {
  layer_norm_args args = trial_layer_norm(arrays, size[0], size[1]);
  if (size[2] == WITHOUT) args.d_residual = NULL;
  if (size[2] == IN_PLACE) {
    exercise_clear(arrays, args.d_input, size[0] * size[1]);
    args.d_input = (void *)args.d_residual;
  }
  arrays->device->table->layer_norm_forward(arrays->device, &args);
  arrays->device->table->layer_norm_backward(arrays->device, &args);
}

static void linear(trial *arrays, const sizes size) {
  linear_args args = trial_linear(arrays, size[0], size[1], size[2], (int)size[3]);
  arrays->device->table->linear_forward(arrays->device, &args);
  arrays->device->table->linear_backward(arrays->device, &args);
}

static void gelu(trial *arrays, const sizes size) {
  gelu_args args = trial_gelu(arrays, size[0]);
  if (size[1] == IN_PLACE) {
    exercise_clear(arrays, args.d_input, size[0]);
    args.d_input = (void *)args.d_output;
    args.input = trial_random(arrays, "large input", size[0], 100);
  }
  arrays->device->table->gelu_forward(arrays->device, &args);
  arrays->device->table->gelu_backward(arrays->device, &args);
}

static void attention(trial *arrays, const sizes size) {
  attention_args args =
      trial_attention(arrays, (attention_args){size[0], size[1], size[2], size[3]});
  trial_attend(arrays->device, &args);
}

// The last size is the key heads. After a rehearsal it is cuDNN's, where that works.
static void rehearsed_attention(trial *arrays, const sizes size) {
  device *on = arrays->device;
  attention_args args =
      trial_attention(arrays, (attention_args){size[0], size[1], size[2], size[3], size[4]});
  if (on->table->rehearse) on->table->rehearse(on, trial_attend, &args);
  trial_attend(on, &args);
}

// rows, inputs, vocabulary, stride, options. The rest of each row must stay as it was.
static void output_layer(trial *arrays, const sizes size) {
  int64_t rows = size[0], stride = size[3];
  linear_args args = trial_linear(arrays, rows, size[1], size[2], WITH_TRANSPOSE | (int)size[4]);
  exercise_clear(arrays, args.output, rows * size[2]);
  args.output_stride = stride;
  args.output = trial_random(arrays, "wide output", rows * stride, 1);
  args.d_output = trial_random(arrays, "wide d_output", rows * stride, 1);
  if (args.residual) {
    args.residual = args.output;
    args.d_residual = trial_random(arrays, "d_residual", rows * size[1], 1);
  }
  arrays->device->table->linear_forward(arrays->device, &args);
  arrays->device->table->linear_backward(arrays->device, &args);
}

// rows, vocabulary, options, stride
static void cross_entropy(trial *arrays, const sizes size) {
  cross_entropy_args args = trial_cross_entropy(arrays, size[0], size[1]);
  if (size[2] != APART) exercise_clear(arrays, args.d_logits, size[0] * size[1]);
  args.stride = size[3];
  if (args.stride) args.logits = trial_random(arrays, "wide logits", size[0] * args.stride, 8);
  if (size[2] == IN_PLACE) args.d_logits = (void *)args.logits;
  if (size[2] == WITHOUT) {
    args.d_logits = NULL;
    args.logits = trial_random(arrays, "large logits", size[0] * size[1], 300);
  }
  arrays->device->table->cross_entropy(arrays->device, &args);
}

static void test_embedding(void **state) {
  (void)state;
  CHECK(embedding, {1, 1, 1, 1}, {2, 7, 9, 5}, {3, 200, 33, 2}, {70, 5, 264, 300});
}

static void test_layer_norm(void **state) {
  (void)state;
  CHECK(layer_norm, {1, 1}, {3, 7, WITHOUT}, {9, 8, IN_PLACE}, {65, 255, IN_PLACE}, {130, 257},
        {17, 1600, WITHOUT});
}

// More shapes than the GPU keeps plans for.
static void test_linear(void **state) {
  (void)state;
  static const sizes shapes[] = {{1, 1, 1},    {5, 7, 9},    {33, 16, 24}, {70, 64, 257},
                                 {67, 33, 40}, {1, 128, 64}, {3, 2050, 12}};
  enum { OPTIONS = (WITH_TRANSPOSE | WITH_BIAS | WITH_RESIDUAL) + 1 };
  sizes cases[ARRAY_LENGTH(shapes) * OPTIONS];
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    memcpy(cases[i], shapes[i % ARRAY_LENGTH(shapes)], sizeof(sizes));
    cases[i][3] = (int64_t)(i / ARRAY_LENGTH(shapes));
  }
  exercise_check(linear, cases, ARRAY_LENGTH(cases));
}

static void test_output_layer(void **state) {
  (void)state;
  CHECK(output_layer, {33, 16, 257, 320}, {5, 8, 7, 64}, {5, 8, 16, 64}, {5, 9, 17, 64},
        {70, 24, 23, 24, WITH_BIAS | WITH_RESIDUAL});
}

static void test_gelu(void **state) {
  (void)state;
  CHECK(gelu, {3}, {7}, {8}, {9, IN_PLACE}, {2047}, {2049, IN_PLACE});
}

static void test_attention(void **state) {
  (void)state;
  CHECK(attention, {1, 1, 1, 1}, {2, 5, 3, 7}, {1, 17, 2, 8}, {2, 33, 1, 20}, {1, 63, 2, 32},
        {1, 64, 1, 64}, {2, 65, 2, 64}, {1, 129, 1, 65}, {1, 127, 2, 80}, {1, 260, 1, 64},
        {1, 140, 1, 128}, {1, 70, 1, 190}, {1, 150, 2, 256});
  CHECK(rehearsed_attention, {2, 64, 2, 16, 2}, {1, 70, 4, 8, 2});
}

static void test_cross_entropy(void **state) {
  (void)state;
  CHECK(cross_entropy, {1, 1}, {9, 7}, {9, 8, IN_PLACE}, {40, 255, WITHOUT}, {11, 257, IN_PLACE},
        {9, 8193}, {9, 257, IN_PLACE, 320}, {9, 20, IN_PLACE, 23});
}

static void test_large_gpt2_shapes(void **state) {
  (void)state;
  CHECK(embedding, {4, 1024, 768, 50257});
  CHECK(layer_norm, {9000, 768, IN_PLACE});
  CHECK(linear, {2048, 768, 2304, WITH_BIAS}, {2048, 3072, 768, WITH_BIAS | WITH_RESIDUAL},
        {128, 768, 50257, WITH_TRANSPOSE});
  CHECK(output_layer, {128, 768, 50257, 50304});
  CHECK(gelu, {3 << 20});
  CHECK(attention, {2, 1024, 12, 64}, {1, 2000, 2, 128});
  CHECK(rehearsed_attention, {2, 1024, 12, 64, 12}, {1, 2000, 6, 128, 2});
  CHECK(cross_entropy, {64, 50257, IN_PLACE}, {64, 50257, IN_PLACE, 50304});
}

// Padded activations of more than 512 MiB are taken in bands of rows.
static void test_large_linear_in_bands(void **state) {
  (void)state;
  exercise_check_in(DTYPE_FP32, linear,
                    (const sizes[]){{2701, 7, 50257, WITH_TRANSPOSE | WITH_BIAS}}, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_embedding),
      cmocka_unit_test(test_layer_norm),
      cmocka_unit_test(test_linear),
      cmocka_unit_test(test_output_layer),
      cmocka_unit_test(test_gelu),
      cmocka_unit_test(test_attention),
      cmocka_unit_test(test_cross_entropy),
      cmocka_unit_test(test_large_gpt2_shapes),
      cmocka_unit_test(test_large_linear_in_bands),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
