// The instruction sets that kernels are built for, and the choice among them at run time.
#ifndef KERNELS_VECTOR_ISA_H
#define KERNELS_VECTOR_ISA_H

#include <stdbool.h>

// Slowest first. Keep in step with tools/isa.bzl.
#define ISA_LIST(X) X(portable) X(avx2) X(avx512)

typedef enum isa { ISA_PORTABLE, ISA_AVX2, ISA_AVX512, ISA_COUNT } isa;

// In a source of an isa_library: `name` with the suffix of the variant that is being built.
#define ISA_NAME(name) ISA_JOIN(name, ISA_SUFFIX)
#define ISA_JOIN(name, suffix) ISA_PASTE(name, suffix)
#define ISA_PASTE(name, suffix) name##_##suffix

const char *isa_name(isa set);
bool isa_supported(isa set);

// The best set that the processor has.
isa isa_best(void);

// The same, but no higher than $WEIGHPOINT_ISA names or isa_force chose.
isa isa_current(void);

// For tests and benchmarks. The set must be supported.
void isa_force(isa set);

#endif
