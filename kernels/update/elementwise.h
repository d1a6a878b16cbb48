// The pass that steps, predicts and casts. It is built for each instruction set.
#ifndef KERNELS_UPDATE_ELEMENTWISE_H
#define KERNELS_UPDATE_ELEMENTWISE_H

#include "kernels/update/job.h"
#include "kernels/update/update.h"
#include "kernels/vector/isa.h"

_Static_assert((int)UPDATE_MAX_OUTPUTS == (int)ELEMENTWISE_MAX_OUTPUTS, "a job takes all outputs");

#define DECLARE(suffix) void elementwise_##suffix(const elementwise_job *job);
ISA_LIST(DECLARE)
#undef DECLARE

static inline void elementwise_run(const elementwise_job *job) {
#define ADDRESS(suffix) elementwise_##suffix,
  static void (*const variants[ISA_COUNT])(const elementwise_job *) = {ISA_LIST(ADDRESS)};
#undef ADDRESS
  variants[isa_current()](job);
}

#endif
