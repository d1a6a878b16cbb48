// The operations of forward and backward, as one table that the CPU and CUDA each fill.
//
// Arrays are dense, row-major and in the device's memory. `void *` holds the device's precision
// (fp32 or bf16); statistics, losses and weight gradients are fp32. Weights and their gradients are
// aligned only to their element, other arrays to 64 bytes. Operations are queued in order, from one
// thread; the first failure is kept for `finish`, and later operations may then do nothing.
// Results repeat to the bit on one kind of hardware.
#ifndef KERNELS_DEVICE_H
#define KERNELS_DEVICE_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/dtype.h"
#include "services/base/status.h"

// output[s, t] = token_table[tokens[s, t]] + position_table[t]
typedef struct embedding_args {
  int64_t sequences, length, width, vocabulary;
  const int32_t *tokens;       // [sequences, length]
  const void *token_table;     // [vocabulary, width]
  const void *position_table;  // [at least length, width]
  void *output;                // [sequences, length, width]
  // Backward adds to both tables' gradients.
  const void *d_output;
  float *d_token_table, *d_position_table;
} embedding_args;

// output = (input - mean) * inverse_deviation * gain + bias, along each row
typedef struct layer_norm_args {
  int64_t rows, width;
  float epsilon;
  const void *input;                // [rows, width]
  const void *gain, *bias;          // [width]
  void *output;                     // [rows, width]
  float *mean, *inverse_deviation;  // [rows]; forward writes them and backward reads them
  // Backward: d_input = d_residual + what d_output gives. It adds to d_gain and d_bias.
  const void *d_output;
  const void *d_residual;  // may be NULL, or the same array as d_input
  void *d_input;
  float *d_gain, *d_bias;
} layer_norm_args;

// output = input x weight + bias + residual
typedef struct linear_args {
  int64_t rows, inputs, outputs;
  const void *input;   // [rows, inputs]
  const void *weight;  // [inputs, outputs], or [outputs, inputs] if `transposed`
  bool transposed;
  const void *bias;      // [outputs], or NULL
  const void *residual;  // [rows, outputs], or NULL; never the same array as output
  void *output;          // [rows, outputs]
  // Backward writes d_input, and adds to d_weight and, unless it is NULL, d_bias.
  const void *d_output;
  void *d_input;
  float *d_weight, *d_bias;
} linear_args;

// GELU in its tanh form.
typedef struct gelu_args {
  int64_t count;
  const void *input;
  void *output;
  // Backward reads `input`. d_input may be the same array as d_output.
  const void *d_output;
  void *d_input;
} gelu_args;

// Causal softmax(q k' / sqrt(head_width)) v for each sequence and head.
typedef struct attention_args {
  int64_t sequences, length, heads, head_width;
  const void *qkv;     // [sequences, length, 3, heads, head_width]
  void *output;        // [sequences, length, heads, head_width]
  float *log_sum_exp;  // [sequences, heads, length], natural log, of the scaled scores
  // Backward reads qkv, output and log_sum_exp, and writes d_qkv.
  const void *d_output;
  void *d_qkv;
} attention_args;

// losses[r] = -log softmax(logits[r])[targets[r]]
typedef struct cross_entropy_args {
  int64_t rows, vocabulary;
  const void *logits;      // [rows, vocabulary]
  const int32_t *targets;  // [rows]; a negative one gives no loss and no gradient
  float *losses;           // [rows]
  void *d_logits;          // of scale * the losses' sum; may be NULL, or the same array as logits
  float scale;
} cross_entropy_args;

typedef struct device device;

typedef struct device_table {
  // NULL, with a message, when the device's memory is full. The content is unspecified.
  void *(*allocate)(device *self, size_t size, status *error);
  void (*release)(device *self, void *array);  // accepts NULL
  // Both are done with the host's memory when they return.
  void (*upload)(device *self, void *array, const void *host, size_t size);
  void (*download)(device *self, void *host, const void *array, size_t size);
  void (*zero)(device *self, void *array, size_t size);
  // Waits for all queued operations, and reports the first that failed.
  bool (*finish)(device *self, status *error);
  void (*destroy)(device *self);

  // Only for a device that does not use the host's memory. Any thread may copy in either direction,
  // beside the queued operations, which must not touch that array meanwhile. The host's side goes
  // at full speed while it is pinned; pinning may fail, in silence.
  bool (*transfer)(device *self, void *to, const void *from, size_t size, status *error);
  void (*pin)(device *self, void *host, size_t size);
  void (*unpin)(device *self, void *host);

  void (*embedding_forward)(device *self, const embedding_args *args);
  void (*embedding_backward)(device *self, const embedding_args *args);
  void (*layer_norm_forward)(device *self, const layer_norm_args *args);
  void (*layer_norm_backward)(device *self, const layer_norm_args *args);
  void (*linear_forward)(device *self, const linear_args *args);
  void (*linear_backward)(device *self, const linear_args *args);
  void (*gelu_forward)(device *self, const gelu_args *args);
  void (*gelu_backward)(device *self, const gelu_args *args);
  void (*attention_forward)(device *self, const attention_args *args);
  void (*attention_backward)(device *self, const attention_args *args);
  void (*cross_entropy)(device *self, const cross_entropy_args *args);
} device_table;

struct device {
  const device_table *table;
  dtype precision;
  bool uses_host_memory;  // so any host array can be passed to an operation as it is
  char name[96];          // for people: "CPU (avx2, 2 threads)", "NVIDIA H100 80GB HBM3"
};

#endif
