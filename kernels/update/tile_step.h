// What an elementwise_job does to one tile. It is built for each instruction set, and for CUDA,
// where a tile is a thread's one element.
#ifndef KERNELS_UPDATE_TILE_STEP_H
#define KERNELS_UPDATE_TILE_STEP_H

#include <float.h>

#include "kernels/update/formulas.h"

#ifdef __cplusplus
#include "kernels/update/tile.cuh"
#else
#include "kernels/update/tile.h"
#endif

// Where in the job's arrays a tile lies.
typedef struct place {
  const elementwise_job *job;
  int64_t index;
  int count;
} place;

// What predictions start from.
typedef struct state_tile {
  tile weights, first, root, z, update;  // w, m, √v, z, u
} state_tile;

VECTOR_INLINE tile load_weights(place here) {
  return tile_load(here.job->from.weights, DTYPE_FP32, here.index, here.count);
}

VECTOR_INLINE tile load_moment(place here, moment_kind kind) {
  return tile_load(here.job->from.moments[kind], DTYPE_FP32, here.index, here.count);
}

VECTOR_INLINE void store_state(place here, float *array, tile x) {
  bool stream = here.job->stream && here.job->to.weights != here.job->from.weights;
  tile_store(array, DTYPE_FP32, here.index, here.count, stream, x);
}

VECTOR_INLINE tile load_gradient(place here, const step_rule *rule) {
  const elementwise_job *job = here.job;
  if (!job->gradient) return tile_of_zeros();
  tile g = tile_load(job->gradient, job->gradient_type, here.index, here.count);
  float scale = rule->maximize ? -job->gradient_scale : job->gradient_scale;
  EACH(i) g.at[i] *= scale;
  return g;
}

VECTOR_INLINE tile with_decay(const step_rule *rule, tile g, tile w) {
  if (rule->coupled_decay != 0) EACH(i) g.at[i] += rule->coupled_decay * w.at[i];
  return g;
}

VECTOR_INLINE tile find_z(const step_rule *rule, tile root) {
  if (rule->adaptive) {
    EACH(i) root.at[i] = z_of_root(rule, root.at[i]);
  } else {
    EACH(i) root.at[i] = vector_fill(1);
  }
  return root;
}

// The update without decoupled decay.
VECTOR_INLINE tile find_update(const step_rule *rule, const state_tile *x, tile g) {
  tile u = tile_of_zeros();
  if (rule->has_momentum) {
    EACH(i) u.at[i] = divided(rule, rule->from_first, x->first.at[i], x->z.at[i]);
  }
  if (rule->from_gradient != 0) {
    EACH(i) u.at[i] += divided(rule, rule->from_gradient, g.at[i], x->z.at[i]);
  }
  return u;
}

// Steps the second moment, and returns the root that the update divides by.
VECTOR_INLINE tile step_second(place here, const step_rule *rule, tile g) {
  float *const *to = here.job->to.moments;
  tile v = load_moment(here, MOMENT_SECOND);
  EACH(i) v.at[i] = next_mean_square(rule->second, v.at[i], g.at[i]);
  store_state(here, to[MOMENT_SECOND], v);
  if (to[MOMENT_PEAK]) {
    tile peak = load_moment(here, MOMENT_PEAK);
    EACH(i) v.at[i] = vector_max(peak.at[i], v.at[i]);
    store_state(here, to[MOMENT_PEAK], v);
  }
  EACH(i) v.at[i] = vector_sqrt(v.at[i]);
  return v;
}

VECTOR_INLINE tile step_gap_mean(place here, const step_rule *rule, tile sample) {
  tile mean = load_moment(here, MOMENT_GAP);
  EACH(i) mean.at[i] = next_mean_square(rule->gap.mean, mean.at[i], sample.at[i]);
  store_state(here, here.job->to.moments[MOMENT_GAP], mean);
  return mean;
}

// Before a gap-aware step: 1 / P, the share that it takes of the gradient and of the decay.
VECTOR_INLINE tile begin_gap_aware(place here, const step_rule *rule, tile g) {
  const elementwise_job *job = here.job;
  tile mean, share;
  if (rule->gap.source == GAP_OF_MOMENTUM) {
    mean = step_gap_mean(here, rule, rule->has_momentum ? load_moment(here, MOMENT_FIRST) : g);
  } else {
    mean = load_moment(here, MOMENT_GAP);
  }
  EACH(i) share.at[i] = vector_fill(1);
  if (!job->stash && !job->one_step_late) return share;
  tile gap = job->stash ? tile_load(job->stash, job->stash_type, here.index, here.count) : g;
  tile w = load_weights(here);
  EACH(i) gap.at[i] = job->stash ? w.at[i] - gap.at[i] : rule->gap.per_gradient * gap.at[i];
  EACH(i) {
    floats usual = rule->gap.scale * vector_sqrt(mean.at[i]) + rule->gap.eps;
    usual = vector_max(usual, vector_fill(FLT_MIN));  // no gap is no penalty, also at rate 0
    share.at[i] = usual / (usual + vector_abs(gap.at[i]));
  }
  return share;
}

// Each array is loaded as late and stored as early as can be, since a tile takes many registers.
VECTOR_INLINE state_tile step(place here, const step_rule *rule, bool gap_aware) {
  const elementwise_job *job = here.job;
  state_tile x = {tile_of_zeros()};
  tile g = load_gradient(here, rule);
  tile share = gap_aware ? begin_gap_aware(here, rule, g) : tile_of_zeros();
  if (rule->coupled_decay != 0) g = with_decay(rule, g, load_weights(here));
  if (gap_aware) EACH(i) g.at[i] *= share.at[i];
  if (rule->adaptive) x.root = step_second(here, rule, g);
  if (rule->has_momentum) {
    x.first = load_moment(here, MOMENT_FIRST);
    EACH(i) x.first.at[i] = next_mean(rule->first, x.first.at[i], g.at[i]);
    store_state(here, job->to.moments[MOMENT_FIRST], x.first);
  }
  x.z = find_z(rule, x.root);
  tile u = find_update(rule, &x, g), before = load_weights(here);
  x.weights = before;
  if (gap_aware) {
    if (rule->gap.source == GAP_OF_UPDATE) step_gap_mean(here, rule, u);
    EACH(i) x.weights.at[i] *= 1.0F + (1.0F - rule->weight_keep) * (1.0F - share.at[i]);
  }
  EACH(i) x.weights.at[i] = next_weights(rule->weight_keep, x.weights.at[i], u.at[i]);
  store_state(here, job->to.weights, x.weights);
  if (job->to.moments[MOMENT_UPDATE]) {
    EACH(i) x.update.at[i] = before.at[i] - x.weights.at[i];
    tile_store(job->to.moments[MOMENT_UPDATE], DTYPE_FP32, here.index, here.count, job->stream,
               x.update);
  }
  return x;
}

// Reads no more than the prediction uses.
VECTOR_INLINE state_tile recall(place here, const forecast *prediction) {
  state_tile x = {load_weights(here)};
  if (prediction->update != 0) x.update = load_moment(here, MOMENT_UPDATE);
  if (prediction->count == 0) return x;
  if (prediction->last.has_momentum) x.first = load_moment(here, MOMENT_FIRST);
  if (prediction->last.adaptive) {
    x.root = load_moment(here, here.job->from.moments[MOMENT_PEAK] ? MOMENT_PEAK : MOMENT_SECOND);
    EACH(i) x.root.at[i] = vector_sqrt(x.root.at[i]);
  }
  x.z = find_z(&prediction->last, x.root);
  return x;
}

VECTOR_INLINE tile extrapolate(const forecast *prediction, state_tile x) {
  tile change = tile_of_zeros();
  if (prediction->count > 0) {
    EACH(i) change.at[i] = vector_fill(prediction->polynomial[prediction->count - 1]);
    for (int k = prediction->count - 2; k >= 0; k--) {
      EACH(i) change.at[i] = horner_step(change.at[i], x.z.at[i], prediction->polynomial[k]);
    }
    EACH(i) change.at[i] = folded_change(change.at[i], x.first.at[i], x.z.at[i]);
  } else if (prediction->update != 0) {
    EACH(i) change.at[i] = prediction->update * x.update.at[i];
  }
  EACH(i) x.weights.at[i] = next_weights(prediction->weight, x.weights.at[i], change.at[i]);
  return x.weights;
}

VECTOR_INLINE tile replay(const forecast *prediction, state_tile x, tile pending) {
  for (int k = 0; k < prediction->count; k++) {
    const step_rule *rule = &prediction->rules[k];
    tile g = with_decay(rule, pending, x.weights);
    EACH(i) x.first.at[i] = next_mean(rule->first, x.first.at[i], g.at[i]);
    x.z = find_z(rule, x.root);
    tile u = find_update(rule, &x, g);
    EACH(i) x.weights.at[i] = next_weights(rule->weight_keep, x.weights.at[i], u.at[i]);
    pending = tile_of_zeros();
  }
  return x.weights;
}

VECTOR_INLINE void write_output(place here, const elementwise_output *output, state_tile x,
                                bool pending) {
  const forecast *prediction = output->prediction;
  tile w = x.weights;
  if (prediction->kind == FORECAST_FOLDED) {
    w = extrapolate(prediction, x);
  } else if (prediction->kind == FORECAST_REPLAY) {
    w = replay(prediction, x, pending ? load_gradient(here, prediction->rules) : tile_of_zeros());
  }
  tile_store(output->data, output->type, here.index, here.count, here.job->stream, w);
}

#endif
