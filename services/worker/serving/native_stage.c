#include "services/worker/serving/native_stage.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/devices.h"

typedef struct native_stage {
  workload public;
  const job *job;
  serving_schema *schema;
} native_stage;

// Feeds a batch to the model's own module, a micro-batch at a time.
typedef struct feeder {
  module public;
  const serving_schema *schema;
  bundle_form d_inputs;
  device *device;
  module *model;
  bool is_first, is_last;
  int64_t sequences;                            // in a micro-batch
  buffer *input, *output, *d_output, *d_input;  // a micro-batch's
} feeder;

// Some of a bundle's first tensor, aligned as the kernels' arrays are.
static void *load(buffer *room, const bundle_form *form, const void *bundle, bundle_span span) {
  memcpy(room->data, bundle_at(form, bundle, 0, span.first),
         form->tensors->row_bytes * (size_t)span.rows);
  return room->data;
}

static void store(const void *values, const bundle_form *form, void *bundle, bundle_span span) {
  memcpy(bundle_at(form, bundle, 0, span.first), values,
         form->tensors->row_bytes * (size_t)span.rows);
}

// With a `d_output` it goes on with backward, and the result is the input's gradient.
static bool run_piece(feeder *self, module_pass pass, bundle_span span, void *result,
                      status *error) {
  const bundle_form *inputs = &self->schema->inputs;
  const bundle_form *outputs = &self->schema->outputs;
  const void *d_outputs = pass.d_output;
  if (self->is_last) pass.targets = bundle_at(inputs, pass.input, 1, span.first);
  if (self->is_last && d_outputs)
    pass.loss_scale = *(const float *)bundle_at(outputs, d_outputs, 0, span.first);
  pass.tokens = pass.input = load(self->input, inputs, pass.input, span);
  pass.output = self->output->data;
  pass.sequences = span.rows;
  pass.length = inputs->tensors->shape.sizes[0];
  pass.mode = d_outputs ? MODULE_TRAIN : MODULE_EVALUATE;
  if (!self->model->table->forward(self->model, &pass, error)) return false;
  if (!d_outputs) {
    float loss = (float)pass.loss;
    store(self->is_last ? &loss : pass.output, outputs, result, span);
    return true;
  }
  pass.d_output = load(self->d_output, outputs, d_outputs, span);
  pass.d_input = self->d_input->data;
  if (!self->model->table->backward(self->model, &pass, error)) return false;
  if (!self->is_first) store(pass.d_input, &self->d_inputs, result, span);
  return true;
}

static bool run_pieces(feeder *self, const module_pass *pass, const bundle_form *form,
                       status *error) {
  int64_t rows = bundle_rows(pass->input);
  void *result = pass->outlet.claim(pass->outlet.context, bundle_size(form, rows), error);
  bool ok = result != NULL;
  for (int64_t first = 0; ok && first < rows; first += self->sequences) {
    bundle_span span = {first, MINIMUM(self->sequences, rows - first)};
    ok = run_piece(self, *pass, span, result, error);
  }
  return ok;
}

static bool forward(module *public, module_pass *pass, status *error) {
  feeder *self = (feeder *)public;
  return run_pieces(self, pass, &self->schema->outputs, error);
}

static bool backward(module *public, const module_pass *pass, status *error) {
  feeder *self = (feeder *)public;
  return run_pieces(self, pass, &self->d_inputs, error);
}

static void destroy_module(module *public) {
  feeder *self = (feeder *)public;
  if (self->model) self->model->table->destroy(self->model);
  if (self->device) self->device->table->destroy(self->device);
  buffer *all[] = {self->input, self->output, self->d_output, self->d_input};
  for (size_t i = 0; i < ARRAY_LENGTH(all); i++) buffer_release(all[i]);
  free(self);
}

static void describe(const feeder *self, const job *settings, serving_schema *schema) {
  PbSchema__Type type = (PbSchema__Type)self->device->precision;
  tensor_shape tokens = {1, {settings->length}};
  tensor_shape hidden = {2, {settings->length, settings->model.width}};
  *schema = (serving_schema){0};
  if (self->is_first) bundle_form_add(&schema->inputs, "tokens", PB_SCHEMA__TYPE__INT32, tokens);
  if (!self->is_first) bundle_form_add(&schema->inputs, "hidden", type, hidden);
  if (self->is_last) {
    bundle_form_add(&schema->inputs, "targets", PB_SCHEMA__TYPE__INT32, tokens);
    bundle_form_add(&schema->outputs, "loss", PB_SCHEMA__TYPE__FP32, (tensor_shape){0});
  } else {
    bundle_form_add(&schema->outputs, "hidden", type, hidden);
  }
}

static bool fill_module(feeder *self, const native_stage *source, const workload_stage *stage,
                        status *error) {
  const job *settings = source->job;
  self->device = devices_open_for(settings, stage, error);
  if (!self->device) return false;
  describe(self, settings, source->schema);
  self->d_inputs = bundle_form_gradients(&self->schema->inputs);
  // The model sums its loss over a micro-batch, and takes one scale for it.
  self->sequences = self->is_last ? 1 : settings->micro_batch;
  model_stage shape = {.device = self->device,
                       .stage = stage->stage,
                       .stages = (int)settings->stages,
                       .slots = 1,
                       .sequences = self->sequences,
                       .length = settings->length,
                       .streams = settings->streams || !self->device->uses_host_memory,
                       .hands_down = true};
  self->model = model_create_module(&settings->model, &shape, error);
  size_t input_bytes = self->schema->inputs.tensors->row_bytes * (size_t)self->sequences;
  size_t output_bytes = self->schema->outputs.tensors->row_bytes * (size_t)self->sequences;
  return self->model && (self->input = buffer_create(input_bytes, error)) != NULL &&
         (self->d_input = buffer_create(input_bytes, error)) != NULL &&
         (self->output = buffer_create(output_bytes, error)) != NULL &&
         (self->d_output = buffer_create(output_bytes, error)) != NULL;
}

static module *open_module(workload *public, const workload_stage *stage, device **memory,
                           status *error) {
  static const module_table table = {forward, backward, destroy_module};
  const native_stage *source = (native_stage *)public;
  feeder *made = memory_new(feeder, 1);
  *made = (feeder){{.table = &table, .sizes_vary = true},
                   source->schema,
                   .is_first = stage->stage == 0,
                   .is_last = stage->stage == source->job->stages - 1};
  *memory = NULL;
  if (fill_module(made, source, stage, error)) return &made->public;
  destroy_module(&made->public);
  return NULL;
}

static workload_hardware find_hardware(const workload *public, bool with_gpus) {
  (void)public;
  return devices_find(with_gpus);
}

static bool initialize(workload *public, size_t component, float *values, status *error) {
  return model_first_weights(&((native_stage *)public)->job->model,
                             &public->partition.components[component].tensors, DTYPE_FP32, values,
                             error);
}

static bool is_hidden_matrix(const workload *public, const layout_tensor *tensor) {
  (void)public;
  return model_is_hidden_matrix(tensor);
}

static void destroy(workload *public) {
  model_partition_clear(&public->partition);
  json_decref(public->identity);
  free(public);
}

workload *native_stage_open(const job *settings, serving_schema *schema) {
  static const workload_table table = {.find_hardware = find_hardware,
                                       .initialize = initialize,
                                       .is_hidden_matrix = is_hidden_matrix,
                                       .open_module = open_module,
                                       .destroy = destroy};
  native_stage *self = memory_new(native_stage, 1);
  *self = (native_stage){{.table = &table, .identity = json_object()}, settings, schema};
  model_partition_create(&settings->model, (int)settings->stages, &self->public.partition);
  return &self->public;
}
