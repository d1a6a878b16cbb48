// A graph of operations on tensors of four axes, which cuDNN fuses into one plan.
#ifndef KERNELS_CUDA_CUDNN_GRAPH_H
#define KERNELS_CUDA_CUDNN_GRAPH_H

#include "kernels/cuda/cudnn_library.h"

enum { DNN_AXES = 4, DNN_ALIGNMENT = 16, DNN_MAX_ARRAYS = 16 };

// A GPU's handle, or else a description of one, whose plans cannot be run.
typedef struct cudnn_target {
  cudnn_handle handle;
  cudnn_descriptor properties;
} cudnn_target;

typedef struct cudnn_layout {
  int type;  // a DNN_DATA_
  int64_t sizes[DNN_AXES], strides[DNN_AXES];
} cudnn_layout;

typedef struct cudnn_tensor {
  cudnn_layout layout;
  cudnn_descriptor descriptor;
} cudnn_tensor;

// Starts as zeros. It keeps its first failure, for cudnn_graph_plan to tell.
typedef struct cudnn_graph {
  cudnn_descriptor *owned, *operations;
  size_t owned_count, operation_count;
  int64_t arrays[DNN_MAX_ARRAYS];  // their numbers
  int64_t array_count;
  cudnn_descriptor plan;
  int64_t workspace_bytes;
  status failure;
} cudnn_graph;

void cudnn_graph_clear(cudnn_graph *self);

cudnn_layout cudnn_dense(int type, int64_t first, int64_t second, int64_t rows, int64_t columns);
cudnn_layout cudnn_transposed(cudnn_layout layout);

// A tensor in the GPU's memory, and a float in the host's. `number` is from 1 to DNN_MAX_ARRAYS.
cudnn_tensor cudnn_graph_array(cudnn_graph *self, int64_t number, cudnn_layout layout);
cudnn_tensor cudnn_graph_scalar(cudnn_graph *self, int64_t number);

// One that only passes from an operation to the next.
cudnn_tensor cudnn_graph_between(cudnn_graph *self, cudnn_layout layout);

typedef struct cudnn_pointwise {
  int mode;  // a DNN_POINTWISE_
  cudnn_tensor first, second, condition;
  int64_t axis;  // whose indices DNN_POINTWISE_GEN_INDEX gives
} cudnn_pointwise;

// Each returns `to`.
cudnn_tensor cudnn_graph_apply(cudnn_graph *self, cudnn_pointwise what, cudnn_tensor to);
cudnn_tensor cudnn_graph_multiply(cudnn_graph *self, cudnn_tensor left, cudnn_tensor right,
                                  cudnn_tensor to);
cudnn_tensor cudnn_graph_reduce(cudnn_graph *self, int mode, cudnn_tensor from, cudnn_tensor to);

// In bf16, as a product takes it.
cudnn_tensor cudnn_graph_transpose(cudnn_graph *self, cudnn_tensor from);

// Takes the first engine in cuDNN's own order that does not call itself nondeterministic and makes
// a plan. Nothing is timed.
bool cudnn_graph_plan(cudnn_graph *self, cudnn_target target, status *error);

// Queues the plan on the handle's stream. `addresses` is indexed by the arrays' numbers.
bool cudnn_graph_run(const cudnn_graph *self, cudnn_handle handle, const void *const *addresses,
                     void *workspace, status *error);

#endif
