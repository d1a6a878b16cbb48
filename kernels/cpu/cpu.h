// The device table on the host's processors.
#ifndef KERNELS_CPU_CPU_H
#define KERNELS_CPU_CPU_H

#include "kernels/device.h"
#include "kernels/matrix/multiplier.h"

// Whether this processor multiplies bf16 matrices faster than fp32 ones.
bool cpu_has_bf16(void);

// bf16 works on every processor; without cpu_has_bf16() it only saves memory and traffic.
device *cpu_open(dtype precision, int threads, status *error);

// For tests and benchmarks; cpu_open takes the fastest. With tiles, paired or not, the bits do not
// depend on the number of threads.
device *cpu_open_engine(dtype precision, int threads, matrix_engine engine, status *error);

#endif
