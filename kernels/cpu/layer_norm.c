#include "kernels/cpu/variant.h"

VECTOR_INLINE floats normalized(dtype type, const layer_norm_args *args, int64_t row,
                                int64_t column, int count) {
  floats x = vector_load(args->input, type, row * args->width + column, count);
  return (args->mean ? x - args->mean[row] : x) * args->inverse_deviation[row];
}

// The variance is taken around the mean, so that a large mean costs no accuracy.
VECTOR_INLINE void measure_row(dtype type, const layer_norm_args *args, int64_t row) {
  int64_t at = row * args->width;
  floats sum = {0}, squares = {0};
  if (args->mean)
    VECTOR_LOOP(i, count, args->width, sum += vector_load(args->input, type, at + i, count));
  float mean = vector_sum(sum) / (float)args->width;
  VECTOR_LOOP(i, count, args->width, {
    floats centered = vector_first(vector_load(args->input, type, at + i, count) - mean, count, 0);
    squares += centered * centered;
  });
  if (args->mean) args->mean[row] = mean;
  args->inverse_deviation[row] =
      1 / sqrtf(vector_sum(squares) / (float)args->width + args->epsilon);
}

VECTOR_INLINE void forward(dtype type, layer_norm_args args, span rows) {
  for (int64_t row = rows.start; row < rows.end; row++) {
    measure_row(type, &args, row);
    VECTOR_LOOP(i, count, args.width, {
      floats bias = args.bias ? vector_load(args.bias, type, i, count) : vector_fill(0);
      vector_store(args.output, type, row * args.width + i, count,
                   vector_fma(normalized(type, &args, row, i, count),
                              vector_load(args.gain, type, i, count), bias));
    });
  }
}

VECTOR_INLINE floats d_normalized(dtype type, const layer_norm_args *args, int64_t row,
                                  int64_t column, int count) {
  return vector_load(args->d_output, type, row * args->width + column, count) *
         vector_load(args->gain, type, column, count);
}

// With n the normalized row and d its gradient: (d - mean(d) - n mean(d n)) / deviation.
// RMSNorm has no mean(d).
VECTOR_INLINE void backward_row(dtype type, const layer_norm_args *args, int64_t row) {
  floats sum = {0}, weighted = {0};
  VECTOR_LOOP(i, count, args->width, {
    floats d = d_normalized(type, args, row, i, count);
    sum += d;
    weighted += d * normalized(type, args, row, i, count);
  });
  float shift = args->mean ? vector_sum(sum) / (float)args->width : 0;
  float tilt = vector_sum(weighted) / (float)args->width;
  int64_t at = row * args->width;
  VECTOR_LOOP(i, count, args->width, {
    floats d = d_normalized(type, args, row, i, count) - shift;
    d = (d - normalized(type, args, row, i, count) * tilt) * args->inverse_deviation[row];
    if (args->d_residual) d += vector_load(args->d_residual, type, at + i, count);
    vector_store(args->d_input, type, at + i, count, d);
  });
}

// A thread sums its columns of the weights' gradients over all rows, in order, and finishes its
// own rows as they pass through its cache.
VECTOR_INLINE void backward(dtype type, layer_norm_args args, span rows, span columns) {
  for (int64_t row = 0; row < args.rows; row++) {
    VECTOR_LOOP(i, count, span_length(columns), {
      int64_t column = columns.start + i;
      floats d = vector_load(args.d_output, type, row * args.width + column, count);
      if (args.d_bias) vector_add_to(args.d_bias, column, count, d);
      if (args.d_gain)
        vector_add_to(args.d_gain, column, count, d * normalized(type, &args, row, column, count));
    });
    if (row >= rows.start && row < rows.end) backward_row(type, &args, row);
  }
}

void OPERATION(layer_norm_forward)(cpu_thread *thread, const layer_norm_args *args) {
  SPECIALIZE(forward, thread->precision, *args, thread_rows(thread, args->rows));
}

void OPERATION(layer_norm_backward)(cpu_thread *thread, const layer_norm_args *args) {
  span rows = thread_rows(thread, args->d_input ? args->rows : 0);
  span columns = thread_columns(thread, args->d_gain || args->d_bias ? args->width : 0);
  SPECIALIZE(backward, thread->precision, *args, rows, columns);
}
