// transformers.Adafactor. A tensor of rank 2 or more is a stack of matrices, each with a second
// moment for its rows and one for its columns.
#include <math.h>
#include <string.h>

#include "kernels/update/loops.h"
#include "kernels/update/optimizer.h"
#include "services/base/memory.h"

enum { WEIGHT_RMS };  // in update_counters.scalars

enum {
  CHUNK = 2048,     // the elements in hand at once
  STRIP_ROWS = 64,  // at least; each strip of a matrix sums its columns apart
};

typedef struct adafactor_options {
  double lr, eps[2], clip_threshold, decay_rate, beta1, weight_decay;
  bool scale_parameter, relative_step, warmup_init;
} adafactor_options;

static const key keys[] = {
    AMOUNT_KEY(adafactor_options, lr, NULL),
    {"eps", KEY_PAIR, offsetof(adafactor_options, eps), "[1e-30, 1e-3]", .range = "[0, inf)"},
    {"clip_threshold", KEY_NUMBER, offsetof(adafactor_options, clip_threshold), "1",
     .range = "(0, inf)"},
    {"decay_rate", KEY_NUMBER, offsetof(adafactor_options, decay_rate), "-0.8",
     .range = "(-inf, 0]"},
    {"beta1", KEY_NUMBER, offsetof(adafactor_options, beta1), .range = "[0, 1)"},
    AMOUNT_KEY(adafactor_options, weight_decay, "0"),
    FLAG_KEY(adafactor_options, scale_parameter, "true"),
    FLAG_KEY(adafactor_options, relative_step, "true"),
    FLAG_KEY(adafactor_options, warmup_init, "false"),
    {0},
};

static bool prepare(void *options, const char *prefix, status *error) {
  const adafactor_options *self = options;
  const char *fault = NULL;
  if (self->relative_step && !isnan(self->lr)) fault = "lr needs relative_step: false";
  if (!self->relative_step && isnan(self->lr)) fault = "lr is required with relative_step: false";
  if (!self->relative_step && self->warmup_init) fault = "warmup_init needs relative_step: true";
  return !fault || status_fail(error, STATUS_INVALID, "%s%s", prefix, fault);
}

static bool is_factored(const layout_tensor *tensor) {
  return tensor->shape.rank >= 2 && tensor->elements > 0;
}

static bool describe(const void *options, const layout_tensor *tensor, moment_names *names,
                     status *error) {
  (void)error;
  if (isnan(((const adafactor_options *)options)->beta1)) {
    names->of[MOMENT_UPDATE] = LAST_UPDATE_NAME;
  } else {
    names->of[MOMENT_FIRST] = "exp_avg";
  }
  if (is_factored(tensor)) {
    names->of[MOMENT_ROWS] = "exp_avg_sq_row";
    names->of[MOMENT_COLUMNS] = "exp_avg_sq_col";
  } else {
    names->of[MOMENT_SECOND] = "exp_avg_sq";
  }
  return true;
}

static step_rule rule(const void *options, update_counters *counters) {
  const adafactor_options *self = options;
  double rate = counters->last_rate, steps = (double)counters->steps;
  if (self->relative_step) rate *= fmin(self->warmup_init ? 1e-6 * steps : 1e-2, 1 / sqrt(steps));
  if (self->scale_parameter) rate *= fmax(self->eps[1], counters->scalars[WEIGHT_RMS]);
  step_rule next = {.weight_keep = (float)(1 - rate * self->weight_decay)};
  if (isnan(self->beta1)) {
    next.from_gradient = (float)rate;
  } else {
    next.has_momentum = true;
    next.first = (running_mean){(float)self->beta1, (float)(rate * (1 - self->beta1))};
    next.from_first = 1;
  }
  return next;
}

// The tensor as [matrices, rows, columns], each matrix cut into strips. All 0 if not factored.
typedef struct factoring {
  int64_t matrices, rows, columns, strip_rows, strips;
} factoring;

static factoring factor(const layout_tensor *tensor) {
  if (!is_factored(tensor)) return (factoring){0};
  factoring cut = {.rows = tensor->shape.sizes[tensor->shape.rank - 2],
                   .columns = tensor->shape.sizes[tensor->shape.rank - 1]};
  cut.matrices = tensor->elements / (cut.rows * cut.columns);
  cut.strip_rows = MINIMUM(cut.rows, MAXIMUM(STRIP_ROWS, BLOCK_ELEMENTS / cut.columns));
  cut.strips = (cut.rows + cut.strip_rows - 1) / cut.strip_rows;
  return cut;
}

typedef struct work {
  const tensor_step *step;
  factoring cut;
  running_mean mean;
  float eps;
  const tensor_arrays *second;  // where the second moments are once they have stepped
  double *weight_squares;       // [blocks]
  double *update_squares;       // [blocks]
  float *strip_sums;            // [matrices, strips, columns]
  float *row_factors;           // [matrices, rows]
  float *column_factors;        // [matrices, columns]
  step_rule rule;
} work;

static size_t scratch_bytes(const layout_tensor *tensor, const accelerator *unit) {
  (void)unit;
  factoring cut = factor(tensor);
  int64_t floats = cut.matrices * ((cut.strips + 1) * cut.columns + cut.rows);
  return 2 * (size_t)blocks_in(tensor->elements) * sizeof(double) + (size_t)floats * sizeof(float);
}

static void blend(const work *self, moment_kind kind, int64_t index, float mean_square) {
  self->step->to.moments[kind][index] = self->mean.keep * self->step->from.moments[kind][index] +
                                        self->mean.add * (mean_square + self->eps);
}

// Steps the row's moment, and adds its squares to its strip's.
static void measure_row(const work *self, int64_t row, float *strip_sums) {
  int64_t columns = self->cut.columns;
  float g[CHUNK];
  double sum = 0;
  for (int64_t start = 0; start < columns; start += CHUNK) {
    int64_t count = MINIMUM(CHUNK, columns - start);
    tensor_step_gradient(self->step, row * columns + start, count, g);
    sum += loops_current()->squares(g, DTYPE_FP32, NULL, count);
    for (int64_t i = 0; i < count; i++) strip_sums[start + i] += g[i] * g[i];
  }
  blend(self, MOMENT_ROWS, row, (float)(sum / (double)columns));
}

static void measure_strips(void *context, int64_t first, int64_t end) {
  const work *self = context;
  factoring cut = self->cut;
  for (int64_t strip = first; strip < end; strip++) {
    float *sums = memset(self->strip_sums + strip * cut.columns, 0, cut.columns * sizeof(float));
    int64_t matrix = strip / cut.strips, top = strip % cut.strips * cut.strip_rows;
    for (int64_t row = top; row < MINIMUM(top + cut.strip_rows, cut.rows); row++) {
      measure_row(self, matrix * cut.rows + row, sums);
    }
  }
}

static void step_columns(const work *self, int64_t matrix) {
  factoring cut = self->cut;
  float *sums = self->strip_sums + matrix * cut.strips * cut.columns;
  for (int64_t strip = 1; strip < cut.strips; strip++) {
    for (int64_t i = 0; i < cut.columns; i++) sums[i] += sums[strip * cut.columns + i];
  }
  for (int64_t i = 0; i < cut.columns; i++) {
    blend(self, MOMENT_COLUMNS, matrix * cut.columns + i, sums[i] / (float)cut.rows);
  }
}

static void find_factors(void *context, int64_t first, int64_t end) {
  const work *self = context;
  const float *rows = self->second->moments[MOMENT_ROWS];
  const float *columns = self->second->moments[MOMENT_COLUMNS];
  for (int64_t matrix = first; matrix < end; matrix++) {
    if (!self->step->predicting) step_columns(self, matrix);
    int64_t top = matrix * self->cut.rows, bottom = top + self->cut.rows;
    double mean = 0;
    for (int64_t i = top; i < bottom; i++) mean += rows[i];
    mean /= (double)self->cut.rows;
    for (int64_t i = top; i < bottom; i++) self->row_factors[i] = (float)sqrt(mean / rows[i]);
    for (int64_t i = matrix * self->cut.columns; i < (matrix + 1) * self->cut.columns; i++) {
      self->column_factors[i] = 1 / sqrtf(columns[i]);
    }
  }
}

// Divides elements of the gradient by the root of their second moment.
static void precondition(const work *self, int64_t start, int64_t count, float *restrict g) {
  factoring cut = self->cut;
  if (!cut.matrices) {
    const float *second = self->second->moments[MOMENT_SECOND] + start;
    for (int64_t i = 0; i < count; i++) g[i] /= sqrtf(second[i]);
    return;
  }
  for (int64_t row = start / cut.columns, column = start % cut.columns; count > 0; row++) {
    int64_t run = MINIMUM(count, cut.columns - column);
    const float *factors = self->column_factors + row / cut.rows * cut.columns + column;
    float row_factor = self->row_factors[row];
    for (int64_t i = 0; i < run; i++) g[i] *= row_factor * factors[i];
    g += run;
    count -= run;
    column = 0;
  }
}

// Sums the squares of a block's weights and update. An unfactored second moment steps here.
static void measure_block(void *context, int64_t first, int64_t end) {
  const work *self = context;
  const array_loops *loops = loops_current();
  bool steps_second = !self->cut.matrices && !self->step->predicting;
  float g[CHUNK];
  double sum = 0;
  for (int64_t start = first; self->step->gradient && start < end; start += CHUNK) {
    int64_t count = MINIMUM(CHUNK, end - start);
    tensor_step_gradient(self->step, start, count, g);
    if (steps_second) {
      for (int64_t i = 0; i < count; i++) blend(self, MOMENT_SECOND, start + i, g[i] * g[i]);
    }
    precondition(self, start, count, g);
    sum += loops->squares(g, DTYPE_FP32, NULL, count);
  }
  self->update_squares[first / BLOCK_ELEMENTS] = sum;
  self->weight_squares[first / BLOCK_ELEMENTS] =
      loops->squares(self->step->from.weights + first, DTYPE_FP32, NULL, end - first);
}

static void apply_block(void *context, int64_t first, int64_t end) {
  const work *self = context;
  float g[CHUNK];
  for (int64_t start = first; start < end; start += CHUNK) {
    int64_t count = MINIMUM(CHUNK, end - start);
    tensor_step_gradient(self->step, start, count, g);
    if (self->step->gradient) precondition(self, start, count, g);
    tensor_step_apply(self->step, &self->rule, start, count, g, DTYPE_FP32);
  }
}

static work start_work(const tensor_step *step) {
  const adafactor_options *options = step->options;
  int64_t blocks = blocks_in(step->tensor->elements);
  work self = {.step = step,
               .cut = factor(step->tensor),
               .mean = running_mean_of(1 - pow((double)step->counters->steps, options->decay_rate)),
               .eps = (float)options->eps[0],
               .second = step->predicting ? &step->from : &step->to,
               .weight_squares = step->scratch};
  self.update_squares = self.weight_squares + blocks;
  self.strip_sums = (void *)(self.update_squares + blocks);
  self.row_factors = self.strip_sums + self.cut.matrices * self.cut.strips * self.cut.columns;
  self.column_factors = self.row_factors + self.cut.matrices * self.cut.rows;
  return self;
}

static void step_tensor(const tensor_step *step) {
  const adafactor_options *options = step->options;
  int64_t elements = step->tensor->elements;
  work self = start_work(step);
  factoring cut = self.cut;
  if (cut.matrices && step->gradient) {
    int64_t grain = MAXIMUM(BLOCK_ELEMENTS / (cut.strip_rows * cut.columns), 1);
    if (!step->predicting) {
      tensor_step_share(step, cut.matrices * cut.strips, grain, measure_strips, &self);
    }
    tensor_step_share(step, cut.matrices, grain, find_factors, &self);
  }
  tensor_step_share(step, elements, BLOCK_ELEMENTS, measure_block, &self);

  double update_rms = sqrt(blocks_total(self.update_squares, elements) / (double)elements);
  float clip = (float)(1 / fmax(1, update_rms / options->clip_threshold));
  step->counters->scalars[WEIGHT_RMS] =
      sqrt(blocks_total(self.weight_squares, elements) / (double)elements);
  self.rule = rule(options, step->counters);
  self.rule.first.add *= clip;
  self.rule.from_gradient *= clip;
  tensor_step_share(step, elements, BLOCK_ELEMENTS, apply_block, &self);
}

const optimizer optimizer_adafactor = {.name = "adafactor",
                                       .keys = keys,
                                       .options_size = sizeof(adafactor_options),
                                       .prepare = prepare,
                                       .describe = describe,
                                       .rule = rule,
                                       .scratch_bytes = scratch_bytes,
                                       .step = step_tensor};
