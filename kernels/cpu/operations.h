// The operations as the device calls them: every thread of a team calls the same function, which
// does that thread's share. No two threads write one element, so they never wait for each other.
#ifndef KERNELS_CPU_OPERATIONS_H
#define KERNELS_CPU_OPERATIONS_H

#include "kernels/device.h"
#include "kernels/matrix/multiplier.h"
#include "kernels/vector/isa.h"
#include "services/base/buffer.h"
#include "services/base/memory.h"

typedef struct cpu_thread {
  int index, count;  // in the team
  dtype precision;
  multiplier products;
  buffer *attention_scratch;
  // The team's, while heads share keys: [sequences, heads, 2, length, head_pitch], what each adds
  // to the gradients of its keys and values. Else NULL.
  float *head_sums;
  status error;  // an operation that fails leaves the cause here
} cpu_thread;

typedef struct span {
  int64_t start, end;
} span;

static inline int64_t span_length(span range) { return range.end - range.start; }

// Part `index` of `count` even parts of [0, length), cut at multiples of `unit`. It may be empty.
static inline span span_part(int64_t length, int64_t unit, int index, int count) {
  int64_t units = (length + unit - 1) / unit;
  return (span){MINIMUM(length, units * index / count * unit),
                MINIMUM(length, units * (index + 1) / count * unit)};
}

static inline span thread_rows(const cpu_thread *thread, int64_t rows) {
  return span_part(rows, 1, thread->index, thread->count);
}

// Cut between cache lines.
static inline span thread_columns(const cpu_thread *thread, int64_t columns) {
  return span_part(columns, 32, thread->index, thread->count);
}

// `positions` may be NULL.
static inline int64_t row_position(const int32_t *positions, int64_t length, int64_t row) {
  return positions ? positions[row] : row % length;
}

// Between a head's rows in working memory: whole cache lines.
static inline int64_t head_pitch(const attention_args *args) {
  return (args->head_width + 15) / 16 * 16;
}

// Those that are entries of the device's table as they are.
#define CPU_WHOLE_OPERATIONS(X)           \
  X(embedding_forward, embedding_args)    \
  X(embedding_backward, embedding_args)   \
  X(layer_norm_forward, layer_norm_args)  \
  X(layer_norm_backward, layer_norm_args) \
  X(linear_forward, linear_args)          \
  X(linear_backward, linear_args)         \
  X(gelu_forward, gelu_args)              \
  X(gelu_backward, gelu_args)             \
  X(swiglu_forward, swiglu_args)          \
  X(swiglu_backward, swiglu_args)         \
  X(rotary_forward, rotary_args)          \
  X(rotary_backward, rotary_args)         \
  X(cross_entropy, cross_entropy_args)

#define CPU_OPERATIONS(X)               \
  CPU_WHOLE_OPERATIONS(X)               \
  X(attention_forward, attention_args)  \
  X(attention_backward, attention_args) \
  X(attention_sum_heads, attention_args)

typedef struct cpu_operations {
#define MEMBER(name, arguments) void (*(name))(cpu_thread * thread, const arguments *args);
  CPU_OPERATIONS(MEMBER)
#undef MEMBER
} cpu_operations;

#define DECLARE(suffix) extern const cpu_operations cpu_operations_##suffix;
ISA_LIST(DECLARE)
#undef DECLARE

#endif
