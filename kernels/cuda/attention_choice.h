// The device's attention: cuDNN's for a shape that was rehearsed and passed its check then, and the
// own kernels for everything else.
#ifndef KERNELS_CUDA_ATTENTION_CHOICE_H
#define KERNELS_CUDA_ATTENTION_CHOICE_H

#include "kernels/cuda/gpu.h"

void attention_choice_forward(device *base, const attention_args *args);
void attention_choice_backward(device *base, const attention_args *args);

// Accepts NULL. The GPU must be idle.
void attention_choice_destroy(struct attention_choices *self);

#endif
