// The operations of forward and backward, as one table that the CPU and CUDA each fill.
//
// Arrays are dense, row-major and in the device's memory. `void *` holds the device's precision
// (fp32 or bf16); statistics, losses and weight gradients are fp32. Weights and their gradients are
// aligned only to their element, other arrays to 64 bytes. Operations are queued in order, from one
// thread; the first failure is kept for `finish`, and later operations may then do nothing.
// Results repeat to the bit on one kind of hardware. Any weight's gradient may be NULL, and so may
// the d_input of a norm or a linear layer: it then costs nothing.
#ifndef KERNELS_DEVICE_H
#define KERNELS_DEVICE_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/dtype.h"
#include "services/base/status.h"

// output[s, t] = token_table[tokens[s, t]] + position_table[position of s, t]
// Without a position table it picks rows of any array.
typedef struct embedding_args {
  int64_t sequences, length, width, vocabulary;
  const int32_t *tokens;       // [sequences, length]
  const int32_t *positions;    // [sequences, length], or NULL for t
  const void *token_table;     // [vocabulary, width]
  const void *position_table;  // [more than any position, width], or NULL
  void *output;                // [sequences, length, width]
  // Backward adds to the tables' gradients.
  const void *d_output;
  float *d_token_table, *d_position_table;
} embedding_args;

// output = (input - mean) * inverse_deviation * gain + bias, along each row
// Without `mean` and `bias` it is RMSNorm, which takes the deviation around 0.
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

// output = scale * input x weight + bias + residual
// With a stride, the arrays of that side are columns of wider ones, aligned only to their element.
typedef struct linear_args {
  int64_t rows, inputs, outputs;
  int64_t input_stride;   // between rows of input, d_residual and d_input; 0 for `inputs`
  int64_t output_stride;  // between rows of output, residual and d_output; 0 for `outputs`
  float scale;            // 0 for none; never together with a bias
  const void *input;      // [rows, inputs]
  const void *weight;     // [inputs, outputs], or [outputs, inputs] if `transposed`
  bool transposed;
  const void *bias;      // [outputs], or NULL
  const void *residual;  // [rows, outputs]; may be NULL, or the same array as output
  void *output;          // [rows, outputs]
  // Backward: d_input = d_residual + what d_output gives. It adds to d_weight and d_bias, and reads
  // `input` only for d_weight.
  const void *d_output;
  const void *d_residual;  // may be NULL, or the same array as d_input
  void *d_input;
  float *d_weight, *d_bias;
} linear_args;

static inline int64_t linear_input_stride(const linear_args *args) {
  return args->input_stride ? args->input_stride : args->inputs;
}

static inline int64_t linear_output_stride(const linear_args *args) {
  return args->output_stride ? args->output_stride : args->outputs;
}

// GELU in its tanh form.
typedef struct gelu_args {
  int64_t count;
  const void *input;
  void *output;
  // Backward reads `input`. d_input may be the same array as d_output.
  const void *d_output;
  void *d_input;
} gelu_args;

// output = gate * sigmoid(gate) * up
typedef struct swiglu_args {
  int64_t rows, width;
  const void *input;  // [rows, 2, width]: gate, then up
  void *output;       // [rows, width]
  // Backward reads `input`. d_input may be the same array as input.
  const void *d_output;
  void *d_input;
} swiglu_args;

// Turns each head of q and k, in place: element i with element i + head_width / 2, by the angle
// that the table gives for i and the token's position. Backward turns d_qkv the other way.
typedef struct rotary_args {
  int64_t sequences, length, heads, key_heads, head_width;
  const int32_t *positions;  // [sequences, length], or NULL for t
  const float *table;        // [more than any position, 2, head_width / 2]: cosines, then sines
  void *qkv;                 // as attention takes it
  void *d_qkv;
} rotary_args;

// Causal softmax(q k' / sqrt(head_width)) v for each sequence and head. Each key head serves
// heads / key_heads neighbouring heads. Token t sees the tokens from t - positions[t] to t, or the
// last `window` of them.
typedef struct attention_args {
  int64_t sequences, length, heads, head_width;
  int64_t key_heads;         // 0 for `heads`
  int64_t window;            // 0 for none
  const int32_t *positions;  // [sequences, length], each 0 or one more than the last; NULL for t
  const void *qkv;           // [sequences, length, heads + 2 key_heads, head_width]: q, k, v
  void *output;              // [sequences, length, heads, head_width]
  float *log_sum_exp;        // [sequences, heads, length], natural log, of the scaled scores
  // Forward only, and without `positions`: the tokens follow `cached` earlier ones, whose keys and
  // values are in the cache, and their own are added to it.
  void *cache;  // [sequences, capacity, 2 key_heads, head_width], or NULL
  int64_t cached, capacity;
  // Backward reads qkv, output and log_sum_exp, and writes d_qkv.
  const void *d_output;
  void *d_qkv;
} attention_args;

static inline int64_t attention_key_heads(const attention_args *args) {
  return args->key_heads ? args->key_heads : args->heads;
}

static inline bool attention_fits_cache(const attention_args *args, status *error) {
  int64_t tokens = args->cached + args->length;
  if (tokens <= args->capacity) return true;
  status_set(error, STATUS_INVALID, "%ld tokens do not fit a cache of %ld", tokens, args->capacity);
  return false;
}

// losses[r] = -log softmax(logits[r])[targets[r]]
// Rows without a target need no logits: embedding_forward can pick the others before the product
// (pad their number to a multiple of 16), and put their gradients back among rows of zeros.
typedef struct cross_entropy_args {
  int64_t rows, vocabulary;
  const void *logits;      // [rows, vocabulary]
  const int32_t *targets;  // [rows]; a negative one gives no loss and no gradient
  float *losses;           // [rows]
  void *d_logits;          // of scale * the losses' sum; may be NULL, or the same array as logits
  float scale;
  int64_t stride;  // between rows of logits and d_logits; 0 for `vocabulary`
} cross_entropy_args;

static inline int64_t cross_entropy_stride(const cross_entropy_args *args) {
  return args->stride ? args->stride : args->vocabulary;
}

typedef struct device device;

// A device with memory of its own runs these beside each other, each in its own order. Operations,
// `upload`, `download` and `zero` go on the first.
typedef enum device_stream { STREAM_COMPUTE, STREAM_IN, STREAM_OUT, STREAM_COUNT } device_stream;

// The point in a stream at which it was last recorded. One that never was counts as reached.
typedef struct device_event device_event;

// All but the last two are for the thread that queues operations, and none of those waits.
typedef struct device_streams {
  // The host's side must stay as it is until the copy is done. Unless it is pinned, this may wait.
  void (*copy)(device *self, device_stream stream, void *to, const void *from, size_t size);
  void (*zero)(device *self, device_stream stream, void *array, size_t size);
  device_event *(*create_event)(device *self);  // a failure is kept, as an operation's is
  void (*destroy_event)(device *self, device_event *event);  // accepts NULL
  void (*record)(device *self, device_stream stream, device_event *event);
  // What is queued on the stream from now on comes after the event's present point.
  void (*await)(device *self, device_stream stream, device_event *event);
  bool (*check)(device *self, status *error);  // reports a failure to queue something

  bool (*wait)(device *self, device_event *event, status *error);
  double (*seconds)(device *self, device_event *from, device_event *to);  // both have been reached
} device_streams;

// Queues operations on `on`, and uses nothing else of its table. It may be called more than once.
typedef void device_work(device *on, const void *context);

typedef struct device_table {
  // NULL, with a message, when the device's memory is full. The content is unspecified.
  void *(*allocate)(device *self, size_t size, status *error);
  void (*release)(device *self, void *array);  // accepts NULL
  // Both are done with the host's memory when they return.
  void (*upload)(device *self, void *array, const void *host, size_t size);
  void (*download)(device *self, void *host, const void *array, size_t size);
  void (*zero)(device *self, void *array, size_t size);
  // Waits for all that is queued, on any stream, and reports the first that failed.
  bool (*finish)(device *self, status *error);
  void (*destroy)(device *self);

  // Only for a device that does not use the host's memory. Any thread may copy in either direction,
  // beside the queued operations, which must not touch that array meanwhile. The host's side goes
  // at full speed while it is pinned; pinning may fail, which is only logged.
  bool (*transfer)(device *self, void *to, const void *from, size_t size, status *error);
  void (*pin)(device *self, void *host, size_t size);
  void (*unpin)(device *self, void *host);
  const device_streams *streams;

  // These may be NULL. `repeat` does the work, at less cost to the host if it has come before with
  // equal arguments. `rehearse` touches no array, and only sets aside the device's own memory that
  // the work needs, as do its operations on fewer tokens. It may choose kernels for its shapes.
  void (*repeat)(device *self, device_work *work, const void *context);
  void (*rehearse)(device *self, device_work *work, const void *context);

  void (*embedding_forward)(device *self, const embedding_args *args);
  void (*embedding_backward)(device *self, const embedding_args *args);
  void (*layer_norm_forward)(device *self, const layer_norm_args *args);
  void (*layer_norm_backward)(device *self, const layer_norm_args *args);
  void (*linear_forward)(device *self, const linear_args *args);
  void (*linear_backward)(device *self, const linear_args *args);
  void (*gelu_forward)(device *self, const gelu_args *args);
  void (*gelu_backward)(device *self, const gelu_args *args);
  void (*swiglu_forward)(device *self, const swiglu_args *args);
  void (*swiglu_backward)(device *self, const swiglu_args *args);
  void (*rotary_forward)(device *self, const rotary_args *args);
  void (*rotary_backward)(device *self, const rotary_args *args);
  void (*attention_forward)(device *self, const attention_args *args);
  void (*attention_backward)(device *self, const attention_args *args);
  void (*cross_entropy)(device *self, const cross_entropy_args *args);

  const struct conduit_source *conduits;  // may be NULL; see conduit.h
} device_table;

struct device {
  const device_table *table;
  dtype precision;
  bool uses_host_memory;  // so any host array can be passed to an operation as it is
  size_t peak_bytes;      // that it has had allocated at once, in memory of its own
  char name[96];          // for people: "CPU (avx2, 2 threads)", "NVIDIA H100 80GB HBM3"
};

#endif
