#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/cuda/cuda.h"
#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/worker/devices.h"
#include "services/worker/job/job_rules.h"
#include "services/worker/models/block.h"
#include "services/worker/plan/profilers.h"

enum { REPEATS = 3, SAMPLE_LAYERS = 3 };
static const double PROCESS_BYTES = 50e6;
static const double CPU_OPERATIONS_A_SECOND = 1e11, GPU_OPERATIONS_A_SECOND = 2e14;
static const double LONG_SECONDS = 0.5;  // what takes longer is timed once, on one sequence

// Sizes need no more of a device than this.
static device describe_device(const profile *self) {
  return (device){.precision = self->choice.precision, .uses_host_memory = self->choice.gpu < 0};
}

static model_stage stage_of(const job *settings, device *on, int stage, int stages) {
  return (model_stage){.device = on,
                       .stage = stage,
                       .stages = stages,
                       .slots = 1,
                       .sequences = settings->micro_batch,
                       .length = settings->length,
                       .streams = settings->streams,
                       .ends_on_device = true};
}

static module_size size_module(const profile *self, const placement *chosen, int stage) {
  model_config config = self->job->model;
  config.cuts = json_array();
  for (const size_t *first = chosen->first_layers; first < chosen->first_layers + chosen->stages;
       first++) {
    json_array_append_new(config.cuts, json_integer((json_int_t)(first[1] - first[0])));
  }
  device kind = describe_device(self);
  model_stage shape = stage_of(self->job, &kind, stage, chosen->stages);
  shape.slots = job_module_slots(self->job, stage);
  size_t bytes;
  status error;
  module_size size = {model_stage_bytes(&config, &shape, &bytes, &error) ? (double)bytes
                                                                         : INFINITY};
  json_decref(config.cuts);
  if (!kind.uses_host_memory && kind.precision == DTYPE_BF16) {
    attention_args mixing = {shape.sequences, shape.length, config.heads,
                             model_head_width(&config)};
    size.device_bytes += (double)cuda_attention_bytes(&mixing);
  }
  if (!shape.streams || kind.uses_host_memory) return size;
  for (size_t i = chosen->first_layers[stage]; i < chosen->first_layers[stage + 1]; i++)
    size.host_bytes += self->layers[i].frozen_bytes;
  return size;
}

static void add_block(profile *self, int64_t index, const model_cost *cost) {
  const job *settings = self->job;
  profile_layer *layer = &self->layers[MINIMUM(MAXIMUM(index - 1, 0), settings->model.layers - 1)];
  block_tensors found;
  block_describe(&settings->model, index, &found);
  for (const block_tensor *each = found.tensors; each < found.tensors + found.count; each++) {
    if (!each->trainable) continue;
    block_add_tensor(&layer->tensors, each);
    if (model_is_hidden_matrix(layout_find(&layer->tensors, each->name.text)))
      json_object_set_new(self->hidden_matrices, each->name.text, json_true());
  }
  double element = (double)dtype_size(self->choice.precision);
  double seconds =
      cost->operations / (self->choice.gpu < 0 ? CPU_OPERATIONS_A_SECOND : GPU_OPERATIONS_A_SECOND);
  layer->forward_seconds += seconds / 3;
  layer->backward_seconds += 2 * seconds / 3;
  layer->frozen_bytes += element * (double)(cost->parameters - cost->trainable);
  layer->activation_bytes += (double)cost->activation_bytes;
  layer->output_bytes =
      element * (double)(settings->micro_batch * settings->length * settings->model.width);
}

static bool describe(profile *self, status *error) {
  const model_config *config = &self->job->model;
  self->layer_count = (size_t)config->layers;
  self->layers = memory_new(profile_layer, self->layer_count);
  self->hidden_matrices = json_object();
  for (size_t i = 0; i < self->layer_count; i++) self->layers[i].name = memory_format("%zu", i);
  device kind = describe_device(self);
  model_stage whole = stage_of(self->job, &kind, 0, 1);
  model_cost *costs = memory_new(model_cost, (size_t)block_count(config));
  bool ok = model_costs(config, &whole, costs, error);
  for (int64_t i = 0; ok && i < block_count(config); i++) add_block(self, i, &costs[i]);
  free(costs);
  return ok;
}

bool profile_native(profile *self, status *error) {
  int64_t first_layers[PARTITION_MAX_STAGES + 1];
  model_cut(&self->job->model, (int)self->job->stages, first_layers);
  for (int stage = 0; stage <= self->job->stages; stage++)
    self->present.first_layers[stage] = (size_t)first_layers[stage];
  self->process_bytes = PROCESS_BYTES;
  self->size_module = size_module;
  return describe(self, error);
}

static bool time_passes(module *computer, module_pass *pass, profile_layer *result, status *error) {
  result->forward_seconds = result->backward_seconds = INFINITY;
  for (int i = 0; i < REPEATS; i++) {
    double began = clock_seconds();
    if (!computer->table->forward(computer, pass, error)) return false;
    double middle = clock_seconds();
    if (!computer->table->backward(computer, pass, error)) return false;
    result->forward_seconds = fmin(result->forward_seconds, middle - began);
    result->backward_seconds = fmin(result->backward_seconds, clock_seconds() - middle);
    if (clock_seconds() - began > 4 * LONG_SECONDS) break;
  }
  return true;
}

// On zeros: one array stands for all that a pass reads, and another for all that it writes.
static bool time_layer(const profile *sample, device *on, int index, profile_layer *result,
                       status *error) {
  const job *settings = sample->job;
  model_stage shape = stage_of(settings, on, index, (int)sample->layer_count);
  module *computer = model_create_module(&settings->model, &shape, error);
  if (!computer) return false;
  const profile_layer *layer = &sample->layers[index];
  size_t size =
      MAXIMUM((size_t)layer->tensors.elements * sizeof(float), (size_t)layer->output_bytes);
  void *read = on->table->allocate(on, size, error);
  void *written = read ? on->table->allocate(on, size, error) : NULL;
  int32_t *tokens = memory_new(int32_t, (size_t)(shape.sequences * shape.length));
  module_pass pass = {.weights = {read, read},
                      .gradients = {written, written},
                      .tokens = tokens,
                      .targets = tokens,
                      .input = read,
                      .input_size = computer->input_bytes,
                      .output = written,
                      .loss_scale = 1,
                      .d_output = read,
                      .d_output_size = computer->output_bytes,
                      .d_input = written};
  if (written) {
    on->table->zero(on, read, size);
    on->table->zero(on, written, size);
  }
  bool ok = written && time_passes(computer, &pass, result, error);
  free(tokens);
  on->table->release(on, written);
  on->table->release(on, read);
  computer->table->destroy(computer);
  return ok;
}

static double seconds_of(const profile_layer *layer) {
  return layer->forward_seconds + layer->backward_seconds;
}

// A frozen layer has fewer operations than its like in the sample, all of them in backward.
static void rescale(profile_layer *layer, const profile_layer *estimated,
                    const profile_layer *measured, double batches) {
  double total = seconds_of(layer) * seconds_of(measured) / seconds_of(estimated);
  layer->forward_seconds = fmin(batches * measured->forward_seconds, total);
  layer->backward_seconds = total - layer->forward_seconds;
}

// The sample is the model with a first, a middle and a last layer, all trainable.
bool profile_time_native(profile *self, status *error) {
  job small = *self->job;
  small.streams = false;
  small.model.layers = MINIMUM(small.model.layers, SAMPLE_LAYERS);
  small.model.path = NULL;
  small.model.frozen = small.model.cuts = NULL;
  small.model.lora = (model_lora){0};
  if (seconds_of(&self->layers[self->layer_count - 1]) > LONG_SECONDS) small.micro_batch = 1;
  profile sample = {.job = &small, .choice = self->choice};
  profile_layer measured[SAMPLE_LAYERS] = {0};
  device *on = devices_open(self->choice, self->threads, error);
  bool ok = on && describe(&sample, error);
  for (size_t i = 0; ok && i < sample.layer_count; i++)
    ok = time_layer(&sample, on, (int)i, &measured[i], error);
  for (size_t i = 0; ok && i < self->layer_count; i++) {
    size_t like = i + 1 == self->layer_count ? sample.layer_count - 1 : MINIMUM(i, 1);
    rescale(&self->layers[i], &sample.layers[like], &measured[like],
            (double)self->job->micro_batch / (double)small.micro_batch);
  }
  if (on) on->table->destroy(on);
  profile_clear(&sample);
  return self->is_measured = ok;
}
