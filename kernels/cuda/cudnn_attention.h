// Causal attention in bf16 as cuDNN's graphs, on the arrays of attention_args as they lie.
#ifndef KERNELS_CUDA_CUDNN_ATTENTION_H
#define KERNELS_CUDA_CUDNN_ATTENTION_H

#include "kernels/cuda/cudnn_graph.h"
#include "kernels/device.h"

typedef enum attention_pass { PASS_FORWARD, PASS_BACKWARD } attention_pass;

// Reads only the sizes of `shape`. The caller clears the graph, after a failure too.
bool cudnn_attention_plan(cudnn_graph *graph, attention_pass pass, const attention_args *shape,
                          cudnn_target target, status *error);

size_t cudnn_attention_scratch_bytes(const cudnn_graph *graph, const attention_args *shape);

// Queues as many of the sequences, from `first` on, as the plan was made for.
bool cudnn_attention_run(const cudnn_graph *graph, cudnn_handle handle, const attention_args *args,
                         int64_t first, void *scratch, status *error);

#endif
