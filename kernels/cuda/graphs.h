// CUDA graphs for work that comes again: one launch in place of one for each kernel.
#ifndef KERNELS_CUDA_GRAPHS_H
#define KERNELS_CUDA_GRAPHS_H

#include "kernels/cuda/gpu.h"

// The device's `repeat`. Work runs plainly the first time, and is captured the second. After any
// failure to capture or replay, and while WEIGHPOINT_CUDA_GRAPHS is 0, all work runs plainly.
void graphs_repeat(device *base, device_work *work, const void *context);

// For when the scratch memory that they refer to goes.
void graphs_drop(gpu *self);

#endif
