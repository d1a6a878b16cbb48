// What the sources that are built for each instruction set call in each other.
#ifndef KERNELS_CPU_VARIANT_H
#define KERNELS_CPU_VARIANT_H

#include "kernels/cpu/lanes.h"
#include "kernels/cpu/operations.h"

#define OPERATION(name) ISA_NAME(cpu_##name)

#define DECLARE(name, arguments) void OPERATION(name)(cpu_thread * thread, const arguments *args);
CPU_OPERATIONS(DECLARE)
#undef DECLARE

// The whole product on this thread, by the device's engine.
#define multiply ISA_NAME(cpu_multiply)
void multiply(cpu_thread *thread, const product *work);

// A product of one row, whose operands have one type. Where the output is a column of an fp32
// matrix instead, nothing is added to the product.
#define multiply_row ISA_NAME(cpu_multiply_row)
void multiply_row(const product *work);

// A product of fp32 matrices with no scale or bias. `right` is row-major, the columns are whole
// vectors, and an addend is the output itself.
#define multiply_near ISA_NAME(cpu_multiply_near)
void multiply_near(const product *work);

#endif
