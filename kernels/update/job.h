// The work of the pass that steps, predicts and casts, in plain numbers. For C and for CUDA.
#ifndef KERNELS_UPDATE_JOB_H
#define KERNELS_UPDATE_JOB_H

#include <stdbool.h>
#include <stdint.h>

#include "services/base/dtype.h"

#ifdef __cplusplus
#define ON_HOST_AND_GPU __host__ __device__
#else
#define ON_HOST_AND_GPU
#endif

// The arrays that a tensor's state may have. Those before MOMENT_ROWS have the tensor's shape.
typedef enum moment_kind {
  MOMENT_FIRST,
  MOMENT_SECOND,
  MOMENT_PEAK,     // the highest second moment so far, which then stands in for it
  MOMENT_GAP,      // the mean square of steps, by which gap-aware steps measure a gap
  MOMENT_UPDATE,   // the last step, where the other moments do not tell it
  MOMENT_ROWS,     // the shape without its last axis
  MOMENT_COLUMNS,  // the shape without its last axis but one
  MOMENT_COUNT
} moment_kind;

// NULL for the moments that a tensor lacks.
typedef struct tensor_arrays {
  float *weights;
  float *moments[MOMENT_COUNT];
} tensor_arrays;

// The arrays of the tensor's own shape, from element `start` on.
static inline tensor_arrays tensor_arrays_from(const tensor_arrays *whole, int64_t start) {
  tensor_arrays part = {whole->weights ? whole->weights + start : NULL};
  for (int kind = 0; kind < MOMENT_ROWS; kind++) {
    if (whole->moments[kind]) part.moments[kind] = whole->moments[kind] + start;
  }
  return part;
}

// An exponential mean: x ← keep·x + add·sample.
typedef struct running_mean {
  float keep, add;
} running_mean;

static inline running_mean running_mean_of(double beta) {
  running_mean mean = {(float)beta, (float)(1 - beta)};
  return mean;
}

typedef enum gap_source {
  GAP_OF_MOMENTUM,  // or of the gradient if there is none; taken before the step
  GAP_OF_UPDATE,    // without decay; taken after the step
} gap_source;

// One step of one tensor. Every elementwise optimizer is a choice of these numbers:
//
//   g ← ±g + coupled_decay·w
//   m ← first.keep·m + first.add·g            if has_momentum
//   v ← second.keep·v + second.add·g²         if adaptive
//   w ← weight_keep·w − (from_first·m + from_gradient·g) / (√v + eps)
typedef struct step_rule {
  bool maximize, has_momentum, adaptive;
  float coupled_decay;
  running_mean first, second;
  float eps;
  float weight_keep, from_first, from_gradient;
  // For a tensor with MOMENT_GAP. With P = 1 + |w − stash| / (scale·√mean + eps), g is divided
  // by P, and so in effect is the decay of weight_keep.
  struct {
    gap_source source;
    running_mean mean;
    float scale, eps;
    float per_gradient;  // one step late with no stash, |w − stash| is taken to be this times |g|
  } gap;
} step_rule;

// The one division of a step gives z = unit / (√v + eps), or 1 if it is not adaptive. The unit is
// eps, unless that is too small to scale by.
ON_HOST_AND_GPU static inline float step_rule_unit(const step_rule *rule) {
  if (!rule->adaptive) return 1;
  return rule->eps > 1e-15F ? rule->eps : 1e-15F;
}

typedef enum forecast_kind {
  FORECAST_ITSELF,
  // ŵ = weight·w − m·z·polynomial(z) with the last step's z, so a step predicts with no further
  // root or division. With no polynomial, ŵ = weight·w − update·u.
  FORECAST_FOLDED,
  // Takes the steps of `rules` with v frozen, the first with the pending gradient.
  FORECAST_REPLAY,
} forecast_kind;

enum { FORECAST_MAX_TERMS = 10 };

typedef struct forecast {
  forecast_kind kind;
  step_rule last;  // the step that led to the state
  float weight, update;
  float polynomial[FORECAST_MAX_TERMS];  // from the constant term up
  int count;                             // of terms, or of rules
  const step_rule *rules;
} forecast;

enum { ELEMENTWISE_MAX_OUTPUTS = 8 };

typedef struct elementwise_output {
  void *data;
  dtype type;
  const forecast *prediction;
} elementwise_output;

// All pointers are to the first of `count` elements.
typedef struct elementwise_job {
  int64_t count;
  const step_rule *rule;  // NULL to predict from `from` without a step
  tensor_arrays from, to;
  const void *gradient;  // the step's, or without a step the pending one; NULL for zeros
  dtype gradient_type;
  float gradient_scale;
  const void *stash;  // or NULL
  dtype stash_type;
  bool one_step_late;
  bool stream;  // write around the caches whatever was not just read
  size_t output_count;
  elementwise_output outputs[ELEMENTWISE_MAX_OUTPUTS];
} elementwise_job;

#endif
