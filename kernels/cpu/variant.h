// What the sources that are built for each instruction set call in each other.
#ifndef KERNELS_CPU_VARIANT_H
#define KERNELS_CPU_VARIANT_H

#include "kernels/cpu/operations.h"
#include "kernels/matrix/multiply.h"
#include "kernels/vector/lanes.h"

#define OPERATION(name) ISA_NAME(cpu_##name)

#define DECLARE(name, arguments) void OPERATION(name)(cpu_thread * thread, const arguments *args);
CPU_OPERATIONS(DECLARE)
#undef DECLARE

static inline void multiply(cpu_thread *thread, const product *work) {
  if (thread->error.code == STATUS_OK) multiplier_run(&thread->products, work, &thread->error);
}

#endif
