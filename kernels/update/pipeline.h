// A second schedule for the arithmetic of formulas.h, with the same bits as the tiles'.
//
// Adam's step between bf16 arrays has the most arithmetic for the fewest bytes. Taken in order, its
// long chain through the root and the division leaves a core waiting, and slower than memory. So
// here each stage works a few places behind the one before, on results that are ready.
#ifndef KERNELS_UPDATE_PIPELINE_H
#define KERNELS_UPDATE_PIPELINE_H

#include "kernels/update/formulas.h"
#include "kernels/update/tile.h"

enum {
  PAIR = 2 * LANES,  // the elements of one place
  PIPELINE_LAG = 4 * PAIR,
  PIPELINE_DEPTH = 3 * PIPELINE_LAG,
  PIPELINE_RING = 4 * PIPELINE_LAG,
  PIPELINE_MAX_TERMS = 6,
};

#define BOTH(i, index) \
  _Pragma("GCC unroll 2") for (uint64_t i = (index), k = 0; k < 2; k++, (i) += LANES)

typedef struct pipeline {
  step_rule rule;
  forecast prediction;
  const uint16_t *gradient;
  float *weights, *first, *second;
  uint16_t *output;
  float *ring;  // [PIPELINE_RING]: for each place first √v, then z, then ŵ
  bool stream;
} pipeline;

VECTOR_INLINE bool pipeline_fits(const elementwise_job *job) {
  const step_rule *rule = job->rule;
  float *const *moments = job->to.moments;
  if (job->output_count != 1) return false;
  const forecast *prediction = job->outputs->prediction;
  bool short_polynomial = prediction->kind == FORECAST_FOLDED && prediction->count > 0 &&
                          prediction->count <= PIPELINE_MAX_TERMS;
  bool plain_adam = rule->adaptive && rule->has_momentum && !rule->maximize &&
                    rule->coupled_decay == 0 && rule->from_gradient == 0 && !moments[MOMENT_PEAK] &&
                    !moments[MOMENT_GAP] && !moments[MOMENT_UPDATE];
  bool plain_bf16 = job->gradient && job->gradient_type == DTYPE_BF16 && job->gradient_scale == 1 &&
                    job->outputs->type == DTYPE_BF16;
  return plain_adam && plain_bf16 && job->to.weights == job->from.weights &&
         (short_polynomial || prediction->kind == FORECAST_ITSELF);
}

VECTOR_INLINE floats get(const float *array, uint64_t index) {
  return vector_load(array, DTYPE_FP32, (int64_t)index, LANES);
}

VECTOR_INLINE void put(float *array, uint64_t index, floats x) {
  vector_store(array, DTYPE_FP32, (int64_t)index, LANES, x);
}

VECTOR_INLINE void stage_moments(const pipeline *self, uint64_t index) {
  prefetch_ahead(self->gradient + index, DTYPE_BF16, PAIR);
  prefetch_ahead(self->second + index, DTYPE_FP32, PAIR);
  prefetch_ahead(self->first + index, DTYPE_FP32, PAIR);
  prefetch_ahead(self->weights + index, DTYPE_FP32, PAIR);
  BOTH(i, index) {
    floats g = vector_load(self->gradient, DTYPE_BF16, (int64_t)i, LANES);
    floats v = next_mean_square(self->rule.second, get(self->second, i), g);
    put(self->second, i, v);
    put(self->ring, i % PIPELINE_RING, vector_sqrt(v));
    put(self->first, i, next_mean(self->rule.first, get(self->first, i), g));
  }
}

VECTOR_INLINE void stage_division(const pipeline *self, uint64_t index) {
  BOTH(i, index % PIPELINE_RING) put(self->ring, i, z_of_root(&self->rule, get(self->ring, i)));
}

VECTOR_INLINE void stage_weights(const pipeline *self, uint64_t index, int terms) {
  const step_rule *rule = &self->rule;
  BOTH(i, index) {
    floats z = get(self->ring, i % PIPELINE_RING), m = get(self->first, i);
    floats w = next_weights(rule->weight_keep, get(self->weights, i),
                            divided(rule, rule->from_first, m, z));
    put(self->weights, i, w);
    if (terms > 0) {
      const float *polynomial = self->prediction.polynomial;
      floats sum = vector_fill(polynomial[terms - 1]);
#pragma GCC unroll 8
      for (int term = terms - 2; term >= 0; term--) sum = horner_step(sum, z, polynomial[term]);
      w = next_weights(self->prediction.weight, w, folded_change(sum, m, z));
    }
    put(self->ring, i % PIPELINE_RING, w);
  }
}

VECTOR_INLINE void stage_output(const pipeline *self, uint64_t index) {
  const float *pair = self->ring + index % PIPELINE_RING;
  put_vector(self->output + index, self->stream,
             pair_narrow(get(pair, 0), get(pair, LANES), DTYPE_BF16));
}

// While the pipeline fills or drains, `edge` holds back the stages that lie outside [0, length).
VECTOR_INLINE void run_stages(const pipeline *self, uint64_t index, uint64_t length, int terms,
                              bool edge) {
  const uint64_t lag = PIPELINE_LAG;  // an index below 0 wraps around
  if (!edge || index - lag < length) stage_division(self, index - lag);
  if (!edge || index - 2 * lag < length) stage_weights(self, index - 2 * lag, terms);
  if (!edge || index < length) stage_moments(self, index);
  if (!edge || index - 3 * lag < length) stage_output(self, index - 3 * lag);
}

VECTOR_INLINE void pipeline_flow(const pipeline *self, uint64_t length, int terms) {
  for (uint64_t index = 0; index < length + PIPELINE_DEPTH; index += PAIR) {
    if (index == PIPELINE_DEPTH) {
      for (; index < length; index += PAIR) run_stages(self, index, length, terms, false);
    }
    run_stages(self, index, length, terms, true);
  }
}

// Steps elements [start, start + length) of a job that fits. The length is a multiple of PAIR.
static void pipeline_run(const elementwise_job *job, int64_t start, int64_t length) {
  _Alignas(LINE_BYTES) float ring[PIPELINE_RING];
  pipeline self = {.rule = *job->rule,
                   .prediction = *job->outputs->prediction,

                   .gradient = (const uint16_t *)job->gradient + start,
                   .weights = job->to.weights + start,
                   .first = job->to.moments[MOMENT_FIRST] + start,
                   .second = job->to.moments[MOMENT_SECOND] + start,
                   .output = (uint16_t *)job->outputs->data + start,
                   .ring = ring};
  self.rule.adaptive = true;  // as a constant
  self.stream = job->stream && is_vector_aligned(self.output);
#pragma GCC unroll 8
  for (int terms = 0; terms <= PIPELINE_MAX_TERMS; terms++) {  // a loop for each, as a constant
    if (terms == self.prediction.count) pipeline_flow(&self, (uint64_t)length, terms);
  }
}

#endif
