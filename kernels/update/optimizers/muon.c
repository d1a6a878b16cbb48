// torch.optim.Muon. It rounds to bf16 where that does, whatever the processor multiplies in.
#include <math.h>
#include <stdlib.h>

#include "kernels/update/accelerator.h"
#include "kernels/update/bf16_product.h"
#include "kernels/update/loops.h"
#include "kernels/update/optimizer.h"
#include "services/base/memory.h"

enum { CHUNK = 2048 };  // the elements in hand at once

typedef enum rate_adjustment { ADJUST_ORIGINAL, ADJUST_MATCH_RMS_ADAMW } rate_adjustment;
static const char *const adjustments[] = {"original", "match_rms_adamw", NULL};

typedef struct muon_options {
  double lr, weight_decay, momentum, eps;
  bool nesterov;
  int64_t ns_steps;
  rate_adjustment adjust_lr_fn;
  json_t *ns_coefficients;  // valid only in prepare()
  float polynomial[3];
} muon_options;

static const key keys[] = {
    AMOUNT_KEY(muon_options, lr, "1e-3"),
    AMOUNT_KEY(muon_options, weight_decay, "0.1"),
    AMOUNT_KEY(muon_options, momentum, "0.95"),
    FLAG_KEY(muon_options, nesterov, "true"),
    {"ns_coefficients", KEY_TREE, .offset = offsetof(muon_options, ns_coefficients)},
    AMOUNT_KEY(muon_options, eps, "1e-7"),
    {"ns_steps", KEY_INTEGER, offsetof(muon_options, ns_steps), "5", .range = "[0, 99]"},
    {"adjust_lr_fn", KEY_CHOICE, offsetof(muon_options, adjust_lr_fn), "original",
     .choices = adjustments},
    {0},
};

static bool prepare(void *options, const char *prefix, status *error) {
  muon_options *self = options;
  double a = 3.4445, b = -4.7750, c = 2.0315;
  if (self->ns_coefficients && json_unpack(self->ns_coefficients, "[FFF!]", &a, &b, &c) != 0) {
    return status_fail(error, STATUS_INVALID, "%sns_coefficients must be three numbers", prefix);
  }
  self->polynomial[0] = (float)a;
  self->polynomial[1] = (float)b;
  self->polynomial[2] = (float)c;
  return true;
}

static bool describe(const void *options, const layout_tensor *tensor, moment_names *names,
                     status *error) {
  (void)options;
  names->of[MOMENT_FIRST] = "momentum_buffer";
  names->of[MOMENT_UPDATE] = LAST_UPDATE_NAME;
  if (tensor->shape.rank == 2) return true;
  return status_fail(error, STATUS_INVALID,
                     "muon takes only matrices, but '%s' has the shape %s: put it in one of "
                     "optimizer.groups with another type",
                     tensor->name, shape_format(&tensor->shape).text);
}

static step_rule rule(const void *options, update_counters *counters) {
  const muon_options *self = options;
  return (step_rule){.weight_keep = (float)(1 - counters->last_rate * self->weight_decay),
                     .from_gradient = (float)counters->last_rate};
}

static double rate_factor(const muon_options *self, double rows, double columns) {
  if (self->adjust_lr_fn == ADJUST_MATCH_RMS_ADAMW) return 0.2 * sqrt(fmax(rows, columns));
  return sqrt(fmax(1, rows / columns));
}

typedef struct work {
  const tensor_step *step;
  running_mean mean, look;  // of the momentum, and of what is orthogonalized
  double *squares;          // [blocks of x], on the host
  bf16_matrix x, next;      // the tensor's shape, padded with zeros for an accelerator
  bf16_matrix gram, mix;    // square, of its shorter side
  float norm;
  step_rule rule;
} work;

static dtype storage(const accelerator *unit) { return unit ? DTYPE_BF16 : bf16_storage(); }

static int64_t padded_side(const layout_tensor *tensor, int axis, const accelerator *unit) {
  int64_t multiple = unit ? ACCELERATOR_SIDE : 1;
  return (tensor->shape.sizes[axis] + multiple - 1) / multiple * multiple;
}

static size_t scratch_bytes(const layout_tensor *tensor, const accelerator *unit) {
  int64_t rows = padded_side(tensor, 0, unit), columns = padded_side(tensor, 1, unit);
  int64_t side = MINIMUM(rows, columns);
  return (size_t)(2 * rows * columns + 2 * side * side) * dtype_size(storage(unit));
}

static work start_work(const tensor_step *step) {
  const muon_options *options = step->options;
  int64_t rows = padded_side(step->tensor, 0, step->unit);
  int64_t columns = padded_side(step->tensor, 1, step->unit);
  int64_t side = MINIMUM(rows, columns);
  dtype type = storage(step->unit);
  work self = {.step = step,
               .mean = running_mean_of(options->momentum),
               .squares = memory_new(double, blocks_in(rows * columns))};
  self.look = options->nesterov ? self.mean : (running_mean){1, 0};
  self.x = (bf16_matrix){step->scratch, rows, columns};
  self.next = (bf16_matrix){element_at(self.x.data, type, rows * columns), rows, columns};
  self.gram = (bf16_matrix){element_at(self.next.data, type, rows * columns), side, side};
  self.mix = (bf16_matrix){element_at(self.gram.data, type, side * side), side, side};
  return self;
}

static void store_rounded(void *target, dtype type, const float *values, int64_t count) {
  loops_current()->round_sum(target, type, (scaled_sum){values, 1}, count);
}

// Steps the momentum, and leaves in x what is to be orthogonalized.
static void blend_block(void *context, int64_t first, int64_t end) {
  const work *self = context;
  running_mean mean = self->mean, look = self->look;
  dtype type = bf16_storage();
  float g[CHUNK];
  double sum = 0;
  for (int64_t start = first; start < end; start += CHUNK) {
    int64_t count = MINIMUM(CHUNK, end - start);
    const float *from = self->step->from.moments[MOMENT_FIRST] + start;
    float *to = self->step->to.moments[MOMENT_FIRST] + start;
    tensor_step_gradient(self->step, start, count, g);
    for (int64_t i = 0; i < count; i++) {
      to[i] = mean.keep * from[i] + mean.add * g[i];
      g[i] = look.keep * to[i] + look.add * g[i];
    }
    void *x = element_at(self->x.data, type, start);
    store_rounded(x, type, g, count);
    sum += loops_current()->squares(x, type, NULL, count);
  }
  self->squares[first / BLOCK_ELEMENTS] = sum;
}

static void blend(work *self) {
  const tensor_step *step = self->step;
  const layout_tensor *tensor = step->tensor;
  accelerator *unit = step->unit;
  if (!unit) {
    tensor_step_share(step, tensor->elements, BLOCK_ELEMENTS, blend_block, self);
    return;
  }
  bf16_matrix x = self->x;
  unit->table->blend(unit, &(blending){tensor->shape.sizes[0], tensor->shape.sizes[1],
                                       step->gradient, step->gradient_type, step->gradient_scale,
                                       self->mean, self->look, step->from.moments[MOMENT_FIRST],
                                       step->to.moments[MOMENT_FIRST], x.data, x.rows, x.columns});
  unit->table->squares(unit, x.data, DTYPE_BF16, NULL, x.rows * x.columns, self->squares);
}

static void normalize_block(void *context, int64_t first, int64_t end) {
  const work *self = context;
  dtype type = bf16_storage();
  float x[CHUNK];
  for (int64_t start = first; start < end; start += CHUNK) {
    int64_t count = MINIMUM(CHUNK, end - start);
    loops_current()->cast(x, DTYPE_FP32, element_at(self->x.data, type, start), type, count, false);
    for (int64_t i = 0; i < count; i++) x[i] /= self->norm;
    store_rounded(element_at(self->x.data, type, start), type, x, count);
  }
}

static void normalize(work *self, double eps) {
  accelerator *unit = self->step->unit;
  int64_t elements = self->x.rows * self->x.columns;
  self->norm = (float)fmax(sqrt(blocks_total(self->squares, elements)), eps);
  store_rounded(&self->norm, DTYPE_FP32, &self->norm, 1);
  if (unit) {
    unit->table->divide(unit, self->x, self->norm);
  } else {
    tensor_step_share(self->step, elements, BLOCK_ELEMENTS, normalize_block, self);
  }
}

static void multiply(const tensor_step *step, const bf16_product *factors) {
  if (step->unit) {
    step->unit->table->multiply(step->unit, factors);
  } else {
    bf16_product_run(step->threads, factors);
  }
}

// One Newton-Schulz step: X ← aX + (bG + cG²)X with G = XXᵀ, or its transpose for a tall X.
static void iterate(work *self, const float polynomial[3]) {
  const tensor_step *step = self->step;
  bf16_matrix x = self->x;
  bool tall = x.rows > x.columns;
  bf16_matrix wide = tall ? bf16_matrix_transpose(x) : x;
  multiply(step, &(bf16_product){self->gram.data, wide, bf16_matrix_transpose(wide), 1,
                                 .symmetric = true});
  multiply(step, &(bf16_product){self->mix.data, self->gram, self->gram, polynomial[2],
                                 self->gram.data, polynomial[1], .symmetric = true});
  multiply(step, &(bf16_product){self->next.data, tall ? x : self->mix, tall ? self->mix : x, 1,
                                 x.data, polynomial[0]});
  self->x = self->next;
  self->next = x;
}

static void apply_block(void *context, int64_t first, int64_t end) {
  const work *self = context;
  dtype type = bf16_storage();
  tensor_step_apply(self->step, &self->rule, first, end - first,
                    element_at(self->x.data, type, first), type);
}

static void apply(work *self, int64_t rows, int64_t columns) {
  accelerator *unit = self->step->unit;
  if (unit) {
    unit->table->crop(unit, (bf16_matrix){self->next.data, rows, columns}, self->x);
    tensor_step_apply(self->step, &self->rule, 0, rows * columns, self->next.data, DTYPE_BF16);
  } else {
    tensor_step_share(self->step, rows * columns, BLOCK_ELEMENTS, apply_block, self);
  }
}

static void step_tensor(const tensor_step *step) {
  const muon_options *options = step->options;
  int64_t rows = step->tensor->shape.sizes[0], columns = step->tensor->shape.sizes[1];
  work self = start_work(step);
  blend(&self);
  normalize(&self, options->eps);
  for (int64_t i = 0; i < options->ns_steps; i++) iterate(&self, options->polynomial);

  self.rule = rule(options, step->counters);
  self.rule.from_gradient *= (float)rate_factor(options, (double)rows, (double)columns);
  apply(&self, rows, columns);
  free(self.squares);
}

const optimizer optimizer_muon = {.name = "muon",
                                  .keys = keys,
                                  .options_size = sizeof(muon_options),
                                  .prepare = prepare,
                                  .describe = describe,
                                  .rule = rule,
                                  .scratch_bytes = scratch_bytes,
                                  .step = step_tensor,
                                  .takes_accelerator = true};
