// The device table on the host's processors.
#ifndef KERNELS_CPU_CPU_H
#define KERNELS_CPU_CPU_H

#include "kernels/device.h"

// Whether this processor multiplies bf16 matrices faster than fp32 ones.
bool cpu_has_bf16(void);

// bf16 works on every processor; without cpu_has_bf16() it only saves memory and traffic.
device *cpu_open(dtype precision, int threads, status *error);

// What multiplies matrices. cpu_open takes oneDNN for bf16 where cpu_has_bf16(), else paired tiles
// on AVX2 processors that add beside their multipliers (Zen 3), else tiles.
typedef enum cpu_engine {
  CPU_ENGINE_TILES,   // vector code in fp32, whose bits do not depend on the number of threads
  CPU_ENGINE_PAIRED,  // the same, trading a third of the multiplications for additions
  CPU_ENGINE_ONEDNN,  // takes bf16 only where cpu_has_bf16()
} cpu_engine;

// For tests and benchmarks.
device *cpu_open_engine(dtype precision, int threads, cpu_engine engine, status *error);

#endif
