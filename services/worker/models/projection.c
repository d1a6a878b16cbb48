#include "services/worker/models/projection.h"

enum { MAX_PARTS = 3 };

typedef struct products {
  linear_args bases[MAX_PARTS], reductions[MAX_PARTS], expansions[MAX_PARTS];
  int base_count, adapter_count;
} products;

// Whether the part's weight and bias go on where those of the part before it end. That depends only
// on what is frozen, so streaming changes no product.
static bool continues(const run *self, model_part part) {
  const tensor_place *now = self->block->places[part];
  const tensor_place *before = self->block->places[part - 1];
  return before[ROLE_WEIGHT].present &&
         now[ROLE_WEIGHT].trainable == before[ROLE_WEIGHT].trainable &&
         now[ROLE_BIAS].trainable == before[ROLE_BIAS].trainable;
}

static void add_adapter(const run *self, model_part part, const linear_args *base, products *made) {
  const model_lora *lora = &self->stage->config.lora;
  made->reductions[made->adapter_count] =
      (linear_args){.rows = self->rows,
                    .inputs = base->inputs,
                    .outputs = lora->rank,
                    .input = base->input,
                    .weight = run_weight(self, part, ROLE_A),
                    .transposed = true,
                    .output = self->arrays->reduced[part],
                    .d_output = self->stage->d_reduced,
                    .d_residual = base->d_input,
                    .d_input = base->d_input,
                    .d_weight = run_gradient(self, part, ROLE_A)};
  made->expansions[made->adapter_count++] =
      (linear_args){.rows = self->rows,
                    .inputs = lora->rank,
                    .outputs = base->outputs,
                    .output_stride = base->output_stride,
                    .scale = (float)(lora->alpha / (double)lora->rank),
                    .input = self->arrays->reduced[part],
                    .weight = run_weight(self, part, ROLE_B),
                    .transposed = true,
                    .residual = base->output,
                    .output = base->output,
                    .d_output = base->d_output,
                    .d_input = self->stage->d_reduced,
                    .d_weight = run_gradient(self, part, ROLE_B)};
}

static void *from_column(const run *self, const void *array, int64_t column) {
  return array ? (char *)array + transformer_bytes(self->stage, column) : NULL;
}

static void describe(const run *self, const projection *work, products *made) {
  const part_sizes *sizes = self->stage->sizes;
  made->base_count = made->adapter_count = 0;
  int64_t width = 0;
  for (model_part part = work->first; part <= work->last; part++) width += sizes[part].outputs;
  void *d_input = run_trains_below(self, work->first) ? work->d_input : NULL;
  int64_t column = 0;
  for (model_part part = work->first; part <= work->last; column += sizes[part++].outputs) {
    if (!sizes[part].outputs) continue;
    linear_args base = {.rows = self->rows,
                        .inputs = sizes[part].inputs,
                        .outputs = sizes[part].outputs,
                        .output_stride = width,
                        .input = work->input,
                        .weight = run_weight(self, part, ROLE_WEIGHT),
                        .transposed = !self->stage->family->input_major,
                        .bias = run_weight(self, part, ROLE_BIAS),
                        .residual = work->residual,
                        .output = from_column(self, work->output, column),
                        .d_output = from_column(self, work->d_output, column),
                        .d_residual = column ? d_input : NULL,
                        .d_input = d_input,
                        .d_weight = run_gradient(self, part, ROLE_WEIGHT),
                        .d_bias = run_gradient(self, part, ROLE_BIAS)};
    if (self->block->places[part][ROLE_A].present) add_adapter(self, part, &base, made);
    if (made->base_count && continues(self, part)) {
      made->bases[made->base_count - 1].outputs += base.outputs;
    } else {
      made->bases[made->base_count++] = base;
    }
  }
}

void projection_forward(const run *self, const projection *work) {
  device *on = self->device;
  products made;
  describe(self, work, &made);
  for (int i = 0; work->output && i < made.base_count; i++) {
    on->table->linear_forward(on, &made.bases[i]);
  }
  for (int i = 0; i < made.adapter_count; i++) {
    on->table->linear_forward(on, &made.reductions[i]);
    if (work->output) on->table->linear_forward(on, &made.expansions[i]);
  }
}

void projection_backward(const run *self, const projection *work) {
  device *on = self->device;
  products made;
  describe(self, work, &made);
  for (int i = 0; i < made.base_count; i++) on->table->linear_backward(on, &made.bases[i]);
  for (int i = 0; i < made.adapter_count; i++) {
    on->table->linear_backward(on, &made.expansions[i]);
    on->table->linear_backward(on, &made.reductions[i]);
  }
}
