// The arithmetic of step_rule and forecast, on one vector. For the sources of an isa_library,
// and for CUDA.
#ifndef KERNELS_UPDATE_FORMULAS_H
#define KERNELS_UPDATE_FORMULAS_H

#include "kernels/update/job.h"

#ifdef __cplusplus
#include "kernels/vector/lane.cuh"
#else
#include "kernels/vector/vector.h"
#endif

VECTOR_INLINE floats next_mean(running_mean mean, floats old, floats sample) {
  return mean.keep * old + mean.add * sample;
}

VECTOR_INLINE floats next_mean_square(running_mean mean, floats old, floats sample) {
  return mean.keep * old + mean.add * sample * sample;
}

VECTOR_INLINE floats z_of_root(const step_rule *rule, floats root) {
  return step_rule_unit(rule) / (root + rule->eps);
}

// amount·x / (√v + eps)
VECTOR_INLINE floats divided(const step_rule *rule, float amount, floats x, floats z) {
  return amount / step_rule_unit(rule) * (x * z);
}

VECTOR_INLINE floats next_weights(float keep, floats w, floats change) { return keep * w - change; }

// Horner's rule starts from the highest term and takes this step for each lower one.
VECTOR_INLINE floats horner_step(floats sum, floats z, float term) { return sum * z + term; }

VECTOR_INLINE floats folded_change(floats polynomial, floats m, floats z) {
  return polynomial * (m * z);
}

#endif
