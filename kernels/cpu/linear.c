#include "kernels/cpu/variant.h"
#include "kernels/matrix/paired.h"

// Threads take the cells of a grid over the output, the grid in which each reads the least.
static void multiply_share(cpu_thread *thread, const product *work) {
  int down = 1;
  for (int candidate = 2; candidate <= thread->count; candidate++) {
    if (thread->count % candidate == 0 &&
        work->rows / candidate + work->columns * candidate / thread->count <=
            work->rows / down + work->columns * down / thread->count) {
      down = candidate;
    }
  }
  int across = thread->count / down;
  bool paired = multiplier_pairs(&thread->products, work);
  // Between squares, so that the cuts change no bit.
  span rows = span_part(work->rows, 16, thread->index / across, down);
  span columns = span_part(work->columns, paired ? MAXIMUM(64, SQUARE_COLUMNS) : 64,
                           thread->index % across, across);
  if (rows.start == rows.end || columns.start == columns.end) return;
  product cell =
      product_block(work, rows.start, span_length(rows), columns.start, span_length(columns));
  cell.paired = paired;
  if (work->rows == 1 && work->left.column_stride == 1) {
    multiply_row(&cell);
  } else {
    multiply(thread, &cell);
  }
}

// [inputs, outputs], however it is stored
static matrix weight_view(const linear_args *args, dtype type) {
  return args->transposed ? matrix_transposed(matrix_of(args->weight, type, args->inputs))
                          : matrix_of(args->weight, type, args->outputs);
}

static matrix input_view(const linear_args *args, const void *array, dtype type) {
  return matrix_of(array, type, linear_input_stride(args));
}

static matrix output_view(const linear_args *args, const void *array, dtype type) {
  return matrix_of(array, type, linear_output_stride(args));
}

void OPERATION(linear_forward)(cpu_thread *thread, const linear_args *args) {
  dtype type = thread->precision;
  multiply_share(thread, &(product){.rows = args->rows,
                                    .columns = args->outputs,
                                    .depth = args->inputs,
                                    .left = input_view(args, args->input, type),
                                    .right = weight_view(args, type),
                                    .output = output_view(args, args->output, type),
                                    .bias = matrix_of(args->bias, type, args->outputs),
                                    .addend = output_view(args, args->residual, type),
                                    .scale = args->scale});
}

VECTOR_INLINE void add_bias_gradient(dtype type, linear_args args, span columns) {
  for (int64_t row = 0; row < args.rows; row++) {
    int64_t at = row * linear_output_stride(&args) + columns.start;
    VECTOR_LOOP(i, count, span_length(columns),
                vector_add_to(args.d_bias, columns.start + i, count,
                              vector_load(args.d_output, type, at + i, count)));
  }
}

static void add_weight_gradient(cpu_thread *thread, const linear_args *args) {
  matrix input = input_view(args, args->input, thread->precision);
  matrix d_output = output_view(args, args->d_output, thread->precision);
  product d_weight = {.rows = args->transposed ? args->outputs : args->inputs,
                      .columns = args->transposed ? args->inputs : args->outputs,
                      .depth = args->rows,
                      .left = matrix_transposed(args->transposed ? d_output : input),
                      .right = args->transposed ? input : d_output,
                      .scale = args->scale};
  d_weight.output = d_weight.addend = matrix_of(args->d_weight, DTYPE_FP32, d_weight.columns);
  multiply_share(thread, &d_weight);
}

void OPERATION(linear_backward)(cpu_thread *thread, const linear_args *args) {
  dtype type = thread->precision;
  if (args->d_bias)
    SPECIALIZE(add_bias_gradient, type, *args, thread_columns(thread, args->outputs));
  if (args->d_weight) add_weight_gradient(thread, args);
  if (!args->d_input) return;
  multiply_share(thread, &(product){.rows = args->rows,
                                    .columns = args->inputs,
                                    .depth = args->outputs,
                                    .left = output_view(args, args->d_output, type),
                                    .right = matrix_transposed(weight_view(args, type)),
                                    .output = input_view(args, args->d_input, type),
                                    .addend = input_view(args, args->d_residual, type),
                                    .scale = args->scale});
}
