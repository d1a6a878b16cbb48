// Holds a plan of cuDNN's against the own kernels, on the GPU, before it is trusted.
#ifndef KERNELS_CUDA_ATTENTION_CHECK_H
#define KERNELS_CUDA_ATTENTION_CHECK_H

#include "kernels/cuda/cudnn_attention.h"
#include "kernels/cuda/gpu.h"

// On seeded inputs in memory of its own, every result must be near the own kernel's, and have the
// same bits in each of a few runs, whatever the results' and the scratch memory held before.
bool attention_check(gpu *self, attention_pass pass, const cudnn_graph *graph, cudnn_handle handle,
                     const attention_args *shape, status *why);

#endif
