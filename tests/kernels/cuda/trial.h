// Seeded arguments for the device table's operations. Two trials that make the same calls hold the
// same inputs, whatever their devices, so all their arrays can be compared afterwards.
#ifndef TESTS_KERNELS_CUDA_TRIAL_H
#define TESTS_KERNELS_CUDA_TRIAL_H

#include "kernels/device.h"

enum { TRIAL_MAX_ARRAYS = 16 };

typedef struct trial_array {
  const char *name;
  dtype type;
  int64_t count;
  size_t lead;   // bytes of guard values before the elements; more follow them
  char *memory;  // the device's
} trial_array;

// Starts with `device` and `weight_shift` set, and the rest zero.
typedef struct trial {
  device *device;
  int weight_shift;  // by which weights and their gradients miss alignment, in elements
  trial_array arrays[TRIAL_MAX_ARRAYS];
  int count;
} trial;

void trial_clear(trial *self);

// Waits for the device, and fails the test if the device did.
void trial_finish(const trial *self);

// Uniform within ±spread.
void *trial_random(trial *self, const char *name, int64_t count, float spread);
void *trial_weights(trial *self, const char *name, int64_t count, const float *values);
float *trial_gradient(trial *self, const char *name, int64_t count, float spread);

// In host memory, for the caller to free. Low tokens are much more frequent, as in a text.
int32_t *trial_draw_tokens(uint64_t seed, int64_t count, int64_t vocabulary);

// On the device. A sequence's first example is `longest` tokens long, and the others any shorter.
int32_t *trial_positions(trial *self, int64_t sequences, int64_t length, int64_t longest);

// The array's elements, for the caller to free. Fails the test if a guard value has changed.
float *trial_read(const trial *self, int index);

// Outputs start as NaN, and gradients that are added to start with random values.
embedding_args trial_embedding(trial *self, int64_t sequences, int64_t length, int64_t width,
                               int64_t vocabulary);
layer_norm_args trial_layer_norm(trial *self, int64_t rows, int64_t width);
enum { WITH_TRANSPOSE = 1, WITH_BIAS = 2, WITH_RESIDUAL = 4 };
linear_args trial_linear(trial *self, int64_t rows, int64_t inputs, int64_t outputs, int options);
gelu_args trial_gelu(trial *self, int64_t count);
swiglu_args trial_swiglu(trial *self, int64_t rows, int64_t width);
rotary_args trial_rotary(trial *self, rotary_args shape);
attention_args trial_attention(trial *self, attention_args shape);
cross_entropy_args trial_cross_entropy(trial *self, int64_t rows, int64_t vocabulary);

// Forward and backward, as a device_work on attention_args.
void trial_attend(device *on, const void *args);

#endif
