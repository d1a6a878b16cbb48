#include "tests/kernels/cuda/trial.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/base/random.h"
#include "tests/support/check.h"

enum { GUARD_BYTES = 256, POISON = 0xff };  // NaN in both precisions

static size_t full_size(const trial_array *array) {
  return array->lead + array->count * dtype_size(array->type) + GUARD_BYTES;
}

// Copies `content`, which is in the array's type. Without any, the elements are poisoned too.
static void *add(trial *self, trial_array array, const void *content) {
  device *on = self->device;
  array.lead += GUARD_BYTES;
  assert_ok(array.memory = on->table->allocate(on, full_size(&array), &error));
  char *image = memset(memory_zeroed(full_size(&array), 1), POISON, full_size(&array));
  if (content) memcpy(image + array.lead, content, array.count * dtype_size(array.type));
  on->table->upload(on, array.memory, image, full_size(&array));
  free(image);
  assert(self->count >= 0 && self->count < TRIAL_MAX_ARRAYS);
  self->arrays[self->count++] = array;
  return array.memory + array.lead;
}

// A bf16 value is the upper half of a little-endian fp32 one.
static void *add_values(trial *self, trial_array array, const float *values) {
  if (array.type == DTYPE_FP32) return add(self, array, values);
  uint16_t *halves = memory_new(uint16_t, array.count);
  for (int64_t i = 0; i < array.count; i++) memcpy(&halves[i], (const char *)&values[i] + 2, 2);
  void *added = add(self, array, halves);
  free(halves);
  return added;
}

static void *add_random(trial *self, trial_array array, float spread) {
  float *values = memory_new(float, array.count);
  for (int64_t i = 0; i < array.count; i++) {
    values[i] = spread * (float)(2 * random_uniform(self->count, i) - 1);
  }
  void *added = add_values(self, array, values);
  free(values);
  return added;
}

float *trial_read(const trial *self, int index) {
  const trial_array *array = &self->arrays[index];
  size_t size = full_size(array);
  unsigned char *image = memory_zeroed(size, 1);
  self->device->table->download(self->device, image, array->memory, size);
  for (size_t i = 0; i < array->lead + GUARD_BYTES; i++) {
    if (image[i < array->lead ? i : size - 1 - (i - array->lead)] != POISON) {
      fail_msg("%s wrote outside %s", self->device->name, array->name);
    }
  }
  float *values = memory_new(float, array->count);
  if (array->type == DTYPE_FP32) {
    memcpy(values, image + array->lead, array->count * sizeof(float));
  } else {
    for (int64_t i = 0; i < array->count; i++) {
      memcpy((char *)&values[i] + 2, image + array->lead + 2 * i, 2);
    }
  }
  free(image);
  return values;
}

void trial_clear(trial *self) {
  while (self->count > 0) {
    self->device->table->release(self->device, self->arrays[--self->count].memory);
  }
}

void trial_finish(const trial *self) {
  assert_ok(self->device->table->finish(self->device, &error));
}

static trial_array shifted(const trial *self, const char *name, dtype type, int64_t count) {
  return (trial_array){name, type, count, self->weight_shift * dtype_size(type)};
}

void *trial_random(trial *self, const char *name, int64_t count, float spread) {
  return add_random(self, (trial_array){name, self->device->precision, count}, spread);
}

void *trial_weights(trial *self, const char *name, int64_t count, const float *values) {
  return add_values(self, shifted(self, name, self->device->precision, count), values);
}

float *trial_gradient(trial *self, const char *name, int64_t count, float spread) {
  return add_random(self, shifted(self, name, DTYPE_FP32, count), spread);
}

static void *weight(trial *self, const char *name, int64_t count, float spread) {
  return add_random(self, shifted(self, name, self->device->precision, count), spread);
}

static void *output(trial *self, const char *name, int64_t count) {
  return add(self, (trial_array){name, self->device->precision, count}, NULL);
}

static float *statistics(trial *self, const char *name, int64_t count) {
  return add(self, (trial_array){name, DTYPE_FP32, count}, NULL);
}

int32_t *trial_draw_tokens(uint64_t seed, int64_t count, int64_t vocabulary) {
  int32_t *tokens = memory_new(int32_t, count);
  for (int64_t i = 0; i < count; i++) {
    tokens[i] = (int32_t)pow((double)vocabulary + 1, random_uniform(seed, i)) - 1;
  }
  tokens[count - 1] = (int32_t)vocabulary - 1;
  return tokens;
}

// The negative token is one whose bits do not read as NaN when the arrays are compared as floats.
static int32_t *tokens(trial *self, int64_t count, int64_t vocabulary, bool some_negative) {
  int32_t *drawn = trial_draw_tokens(self->count, count, vocabulary);
  for (int64_t i = 2; some_negative && i < count; i += 37) drawn[i] = INT32_MIN;
  int32_t *added = add(self, (trial_array){"tokens", DTYPE_FP32, count}, drawn);
  free(drawn);
  return added;
}

int32_t *trial_positions(trial *self, int64_t sequences, int64_t length, int64_t longest) {
  int32_t *positions = memory_new(int32_t, sequences *length);
  for (int64_t row = 0, left = 0; row < sequences * length; row++, left--) {
    if (row % length == 0) {
      left = longest;
    } else if (left == 0) {
      left = (int64_t)pow((double)longest, random_uniform(self->count, row));
    } else {
      positions[row] = positions[row - 1] + 1;
    }
  }
  int32_t *added = add(self, (trial_array){"positions", DTYPE_FP32, sequences * length}, positions);
  free(positions);
  return added;
}

embedding_args trial_embedding(trial *self, int64_t sequences, int64_t length, int64_t width,
                               int64_t vocabulary) {
  embedding_args args = {sequences, length, width, vocabulary};
  args.tokens = tokens(self, sequences * length, vocabulary, false);
  args.token_table = weight(self, "token_table", vocabulary * width, 1);
  args.position_table = weight(self, "position_table", (length + 1) * width, 1);
  args.output = output(self, "output", sequences * length * width);
  args.d_output = trial_random(self, "d_output", sequences * length * width, 1);
  args.d_token_table = trial_gradient(self, "d_token_table", vocabulary * width, 1);
  args.d_position_table = trial_gradient(self, "d_position_table", (length + 1) * width, 1);
  return args;
}

layer_norm_args trial_layer_norm(trial *self, int64_t rows, int64_t width) {
  layer_norm_args args = {rows, width, .epsilon = 0.01F};
  args.input = trial_random(self, "input", rows * width, 2);
  args.gain = weight(self, "gain", width, 2);
  args.bias = weight(self, "bias", width, 1);
  args.output = output(self, "output", rows * width);
  args.mean = statistics(self, "mean", rows);
  args.inverse_deviation = statistics(self, "inverse_deviation", rows);
  args.d_output = trial_random(self, "d_output", rows * width, 1);
  args.d_residual = trial_random(self, "d_residual", rows * width, 1);
  args.d_input = output(self, "d_input", rows * width);
  args.d_gain = trial_gradient(self, "d_gain", width, 1);
  args.d_bias = trial_gradient(self, "d_bias", width, 1);
  return args;
}

linear_args trial_linear(trial *self, int64_t rows, int64_t inputs, int64_t outputs, int options) {
  linear_args args = {rows, inputs, outputs, .transposed = options & WITH_TRANSPOSE};
  args.input = trial_random(self, "input", rows * inputs, 1);
  args.weight = weight(self, "weight", inputs * outputs, 2 / sqrtf((float)inputs));
  args.output = output(self, "output", rows * outputs);
  args.d_output = trial_random(self, "d_output", rows * outputs, 1);
  args.d_input = output(self, "d_input", rows * inputs);
  args.d_weight = trial_gradient(self, "d_weight", inputs * outputs, 1);
  if (options & WITH_RESIDUAL) args.residual = trial_random(self, "residual", rows * outputs, 1);
  if (options & WITH_BIAS) {
    args.bias = weight(self, "bias", outputs, 1);
    args.d_bias = trial_gradient(self, "d_bias", outputs, 1);
  }
  return args;
}

gelu_args trial_gelu(trial *self, int64_t count) {
  gelu_args args = {count};
  args.input = trial_random(self, "input", count, 6);
  args.output = output(self, "output", count);
  args.d_output = trial_random(self, "d_output", count, 1);
  args.d_input = output(self, "d_input", count);
  return args;
}

swiglu_args trial_swiglu(trial *self, int64_t rows, int64_t width) {
  swiglu_args args = {rows, width};
  args.input = trial_random(self, "input", 2 * rows * width, 6);
  args.output = output(self, "output", rows * width);
  args.d_output = trial_random(self, "d_output", rows * width, 1);
  args.d_input = output(self, "d_input", 2 * rows * width);
  return args;
}

rotary_args trial_rotary(trial *self, rotary_args shape) {
  int64_t count =
      shape.sequences * shape.length * (shape.heads + 2 * shape.key_heads) * shape.head_width;
  shape.table =
      add_random(self, (trial_array){"table", DTYPE_FP32, shape.length * shape.head_width}, 1);
  shape.qkv = trial_random(self, "qkv", count, 1);
  shape.d_qkv = trial_random(self, "d_qkv", count, 1);
  return shape;
}

attention_args trial_attention(trial *self, attention_args shape) {
  int64_t rows = shape.sequences * shape.length, outputs = rows * shape.heads * shape.head_width;
  int64_t inputs = outputs + rows * 2 * attention_key_heads(&shape) * shape.head_width;
  shape.qkv = trial_random(self, "qkv", inputs, 2);
  shape.output = output(self, "output", outputs);
  shape.log_sum_exp = statistics(self, "log_sum_exp", rows * shape.heads);
  shape.d_output = trial_random(self, "d_output", outputs, 1);
  shape.d_qkv = output(self, "d_qkv", inputs);
  return shape;
}

void trial_attend(device *on, const void *args) {
  on->table->attention_forward(on, args);
  on->table->attention_backward(on, args);
}

cross_entropy_args trial_cross_entropy(trial *self, int64_t rows, int64_t vocabulary) {
  cross_entropy_args args = {rows, vocabulary, .scale = 0.3F};
  args.logits = trial_random(self, "logits", rows * vocabulary, 8);
  args.targets = tokens(self, rows, vocabulary, true);
  args.losses = statistics(self, "losses", rows);
  args.d_logits = output(self, "d_logits", rows * vocabulary);
  return args;
}
