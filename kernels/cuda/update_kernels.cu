// Optimizer steps and predictions, from the processor's own source. A thread has one element: the
// bus that brings the gradient is far slower than these kernels.
#include "kernels/cuda/kernel.cuh"
#include "kernels/cuda/update_kernels.h"
#include "kernels/update/tile_step.h"

namespace {

__global__ void run_job(const elementwise_job *__restrict__ job) {
  place here = {job, thread_in_grid(), 1};
  if (here.index >= job->count) return;
  state_tile x = {};
  if (job->rule) x = step(here, job->rule, job->to.moments[MOMENT_GAP] != nullptr);
  for (size_t k = 0; k < job->output_count; k++) {
    const elementwise_output *output = &job->outputs[k];
    write_output(here, output, job->rule ? x : recall(here, output->prediction), !job->rule);
  }
}

__global__ void sum_squares(squares_args args) {
  int64_t thread = thread_in_grid(), first = thread / args.lanes * args.block_elements;
  if (first >= args.count) return;
  int64_t end = first + args.block_elements < args.count ? first + args.block_elements : args.count;
  double sum = 0;
  _Pragma("unroll 8") for (int64_t i = first + thread % args.lanes; i < end; i += args.lanes) {
    double x = vector_load(args.x, args.type, i) - (args.origin ? args.origin[i] : 0);
    sum += x * x;
  }
  args.sums[thread] = sum;
}

__global__ void blend(blending args) {
  int64_t row = thread_in_grid() / args.x_columns, column = thread_in_grid() % args.x_columns;
  if (row >= args.x_rows) return;
  float x = 0;
  if (row < args.rows && column < args.columns) {
    int64_t index = row * args.columns + column;
    float g = args.gradient
                  ? args.gradient_scale * vector_load(args.gradient, args.gradient_type, index)
                  : 0;
    float momentum = args.to[index] = next_mean(args.mean, args.from[index], g);
    x = next_mean(args.look, momentum, g);
  }
  vector_store(args.x, DTYPE_BF16, thread_in_grid(), x);
}

__global__ void divide(void *values, int64_t count, float divisor) {
  int64_t i = thread_in_grid();
  if (i < count) vector_store(values, DTYPE_BF16, i, vector_load(values, DTYPE_BF16, i) / divisor);
}

__global__ void crop(crop_args args) {
  int64_t i = thread_in_grid(), row = i / args.columns;
  if (row < args.rows) args.to[i] = args.from[row * args.from_columns + i % args.columns];
}

}  // namespace

void cuda_update_elementwise(gpu *self, const elementwise_job *job, int64_t count) {
  launch(self, run_job, one_thread_each(count), job);
}

// The threads are few and long, so each warp gets a multiprocessor to itself where it can.
void cuda_update_squares(gpu *self, const squares_args *args) {
  int64_t threads = divide_up(args->count, args->block_elements) * args->lanes;
  launch(self, sum_squares, {divide_up(threads, WARP), WARP}, *args);
}

void cuda_update_blend(gpu *self, const blending *args) {
  launch(self, blend, one_thread_each(args->x_rows * args->x_columns), *args);
}

void cuda_update_divide(gpu *self, void *bf16_values, int64_t count, float divisor) {
  launch(self, divide, one_thread_each(count), bf16_values, count, divisor);
}

void cuda_update_crop(gpu *self, const crop_args *args) {
  launch(self, crop, one_thread_each(args->rows * args->columns), *args);
}
