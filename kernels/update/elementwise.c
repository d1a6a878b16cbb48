#include "kernels/update/elementwise.h"

#include <float.h>

#include "kernels/update/tile.h"

// Where in the job's arrays a tile lies.
typedef struct place {
  const elementwise_job *job;
  int64_t index;
  int count;
  bool stream_state;
} place;

// What predictions start from.
typedef struct state_tile {
  tile weights, first, root, inverse, update;  // w, m, √v, r, u
} state_tile;

VECTOR_INLINE tile load_moment(place here, moment_kind kind) {
  return tile_load(here.job->from.moments[kind], DTYPE_FP32, here.index, here.count);
}

VECTOR_INLINE void store_state(place here, float *array, tile x) {
  tile_store(array, DTYPE_FP32, here.index, here.count, here.stream_state, x);
}

VECTOR_INLINE tile load_gradient(place here, const step_rule *rule) {
  const elementwise_job *job = here.job;
  if (!job->gradient) return (tile){0};
  tile g = tile_load(job->gradient, job->gradient_type, here.index, here.count);
  float scale = rule->maximize ? -job->gradient_scale : job->gradient_scale;
  EACH(i) g.at[i] *= scale;
  return g;
}

VECTOR_INLINE tile mean_of_squares(running_mean mean, tile old, tile sample) {
  EACH(i) old.at[i] = mean.keep * old.at[i] + mean.add * sample.at[i] * sample.at[i];
  return old;
}

VECTOR_INLINE tile square_root(tile x) {
  EACH(i) x.at[i] = vector_sqrt(x.at[i]);
  return x;
}

VECTOR_INLINE tile invert(root_divisor divisor, tile root) {
  EACH(i) root.at[i] = 1.0F / (divisor.scale * root.at[i] + divisor.eps);
  return root;
}

VECTOR_INLINE tile with_decay(const step_rule *rule, tile g, tile w) {
  if (rule->coupled_decay != 0) EACH(i) g.at[i] += rule->coupled_decay * w.at[i];
  return g;
}

// Moves w and m by one step. Returns the update without decoupled decay.
VECTOR_INLINE tile move(const step_rule *rule, state_tile *x, tile g) {
  tile u = {0};
  if (rule->has_momentum) {
    EACH(i) x->first.at[i] = rule->first.keep * x->first.at[i] + rule->first.add * g.at[i];
    EACH(i) u.at[i] = rule->from_first * x->first.at[i];
  }
  if (rule->from_gradient != 0) EACH(i) u.at[i] += rule->from_gradient * g.at[i];
  if (rule->adaptive) {
    x->inverse = invert(rule->divisor, x->root);
    EACH(i) u.at[i] *= x->inverse.at[i];
  }
  EACH(i) x->weights.at[i] = rule->weight_keep * x->weights.at[i] - u.at[i];
  return u;
}

// Divides the gradient and the decoupled decay by the penalty P.
VECTOR_INLINE void penalize(place here, const step_rule *rule, tile mean, tile *w, tile *g) {
  tile stash = tile_load(here.job->stash, here.job->stash_type, here.index, here.count);
  root_divisor divisor = rule->gap.divisor;
  EACH(i) {
    floats usual = divisor.scale * vector_sqrt(mean.at[i]) + divisor.eps;
    usual = vector_max(usual, vector_fill(FLT_MIN));  // no gap is no penalty, also at rate 0
    floats share = usual / (usual + vector_abs(w->at[i] - stash.at[i]));
    g->at[i] *= share;
    w->at[i] *= 1.0F + (1.0F - rule->weight_keep) * (1.0F - share);
  }
}

// Steps the second moment, and returns the root that the update divides by.
VECTOR_INLINE tile step_second(place here, const step_rule *rule, tile g) {
  float *const *to = here.job->to.moments;
  tile v = mean_of_squares(rule->second, load_moment(here, MOMENT_SECOND), g);
  store_state(here, to[MOMENT_SECOND], v);
  if (to[MOMENT_PEAK]) {
    tile peak = load_moment(here, MOMENT_PEAK);
    EACH(i) v.at[i] = vector_max(peak.at[i], v.at[i]);
    store_state(here, to[MOMENT_PEAK], v);
  }
  return square_root(v);
}

VECTOR_INLINE state_tile step(place here, const step_rule *rule, bool gap_aware) {
  const elementwise_job *job = here.job;
  float *const *to = job->to.moments;
  tile before = tile_load(job->from.weights, DTYPE_FP32, here.index, here.count);
  state_tile x = {.weights = before};
  if (rule->has_momentum) x.first = load_moment(here, MOMENT_FIRST);
  tile plain = load_gradient(here, rule);
  tile g = with_decay(rule, plain, before);
  tile gap = {0};
  if (gap_aware) {
    gap = load_moment(here, MOMENT_GAP);
    if (rule->gap.source == GAP_OF_MOMENTUM) {
      gap = mean_of_squares(rule->gap.mean, gap, rule->has_momentum ? x.first : plain);
    }
    if (job->stash) penalize(here, rule, gap, &x.weights, &g);
  }
  if (rule->adaptive) x.root = step_second(here, rule, g);
  tile u = move(rule, &x, g);
  if (gap_aware) {
    if (rule->gap.source == GAP_OF_UPDATE) gap = mean_of_squares(rule->gap.mean, gap, u);
    store_state(here, to[MOMENT_GAP], gap);
  }
  if (rule->has_momentum) store_state(here, to[MOMENT_FIRST], x.first);
  store_state(here, job->to.weights, x.weights);
  if (to[MOMENT_UPDATE]) {
    EACH(i) x.update.at[i] = before.at[i] - x.weights.at[i];
    tile_store(to[MOMENT_UPDATE], DTYPE_FP32, here.index, here.count, job->stream, x.update);
  }
  return x;
}

// Reads no more than the prediction uses.
VECTOR_INLINE state_tile recall(place here, const forecast *prediction) {
  const tensor_arrays *from = &here.job->from;
  state_tile x = {.weights = tile_load(from->weights, DTYPE_FP32, here.index, here.count)};
  if (prediction->update != 0) x.update = load_moment(here, MOMENT_UPDATE);
  if (prediction->count == 0) return x;
  if (prediction->last.has_momentum) x.first = load_moment(here, MOMENT_FIRST);
  if (prediction->last.adaptive) {
    moment_kind second = from->moments[MOMENT_PEAK] ? MOMENT_PEAK : MOMENT_SECOND;
    x.root = square_root(load_moment(here, second));
    x.inverse = invert(prediction->last.divisor, x.root);
  }
  return x;
}

VECTOR_INLINE tile extrapolate(const forecast *prediction, state_tile x) {
  tile w = x.weights, sum;
  EACH(i) w.at[i] *= prediction->weight;
  if (prediction->update != 0) EACH(i) w.at[i] -= prediction->update * x.update.at[i];
  if (prediction->count == 0) return w;
  EACH(i) sum.at[i] = vector_fill(prediction->polynomial[prediction->count - 1]);
  if (prediction->last.adaptive) {
    tile z;
    EACH(i) z.at[i] = prediction->last.divisor.eps * x.inverse.at[i];
    for (int k = prediction->count - 2; k >= 0; k--) {
      EACH(i) sum.at[i] = sum.at[i] * z.at[i] + prediction->polynomial[k];
    }
    EACH(i) x.first.at[i] *= x.inverse.at[i];
  }
  EACH(i) w.at[i] -= sum.at[i] * x.first.at[i];
  return w;
}

VECTOR_INLINE tile replay(const forecast *prediction, state_tile x, tile pending) {
  for (int k = 0; k < prediction->count; k++) {
    const step_rule *rule = &prediction->rules[k];
    move(rule, &x, with_decay(rule, pending, x.weights));
    pending = (tile){0};
  }
  return x.weights;
}

VECTOR_INLINE void write_output(place here, const struct elementwise_output *output, state_tile x,
                                bool pending) {
  const forecast *prediction = output->prediction;
  tile w = x.weights;
  if (prediction->kind == FORECAST_FOLDED) {
    w = extrapolate(prediction, x);
  } else if (prediction->kind == FORECAST_REPLAY) {
    w = replay(prediction, x, pending ? load_gradient(here, prediction->rules) : (tile){0});
  }
  tile_store(output->data, output->type, here.index, here.count, here.job->stream, w);
}

VECTOR_INLINE void step_all(const elementwise_job *job, bool gap_aware) {
  const step_rule rule = *job->rule;
  bool stream_state = job->stream && job->to.weights != job->from.weights;
  int head = job->output_count ? tile_head(job->outputs->data, job->outputs->type)
                               : tile_head(job->to.weights, DTYPE_FP32);
  TILE_LOOP(index, count, job->stream ? head : 0, job->count, {
    place here = {job, index, count, stream_state};
    state_tile x = step(here, &rule, gap_aware);
    for (size_t k = 0; k < job->output_count; k++) write_output(here, &job->outputs[k], x, false);
  });
}

static void predict_all(const elementwise_job *job, const struct elementwise_output *output) {
  TILE_LOOP(index, count, job->stream ? tile_head(output->data, output->type) : 0, job->count, {
    place here = {job, index, count};
    write_output(here, output, recall(here, output->prediction), true);
  });
}

void ISA_NAME(elementwise)(const elementwise_job *job) {
  if (!job->rule) {
    for (size_t k = 0; k < job->output_count; k++) predict_all(job, &job->outputs[k]);
  } else if (job->to.moments[MOMENT_GAP]) {
    step_all(job, true);
  } else {
    step_all(job, false);
  }
  if (job->stream) tile_finish_streams();
}
