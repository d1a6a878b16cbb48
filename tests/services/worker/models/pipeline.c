#include "tests/services/worker/models/pipeline.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/worker/models/folder.h"
#include "tests/support/check.h"

static void draw_batch(pipeline *self, int slot) {
  int64_t rows = self->shape.sequences * self->shape.length;
  int32_t *tokens = self->tokens[slot] = memory_new(int32_t, 3 * (size_t)rows);
  int32_t *targets = self->targets[slot] = tokens + rows;
  int32_t *positions = self->positions[slot] = targets + rows;
  for (int64_t row = 0; row < rows; row++) {
    uint64_t bits = random_bits((uint64_t)slot, (uint64_t)row);
    tokens[row] = (int32_t)(bits % (uint64_t)self->config.vocabulary);
    targets[row] = (bits >> 16) % 3 ? (int32_t)((bits >> 24) % self->config.vocabulary) : -1;
    positions[row] = row % self->shape.length && (bits >> 48) % 8 ? positions[row - 1] + 1 : 0;
  }
}

void pipeline_open(pipeline *self, const model_config *config, const model_stage *shape) {
  *self = (pipeline){.config = *config, .shape = *shape};
  model_partition_create(config, shape->stages, &self->partition);
  for (size_t c = 0; c < self->partition.count; c++) {
    const layout *tensors = &self->partition.components[c].tensors;
    self->weights[c] = memory_new(float, (size_t)tensors->elements);
    self->gradients[c] = memory_new(float, (size_t)tensors->elements);
    self->cast_weights[c] = memory_new(uint16_t, (size_t)tensors->elements);
    assert_ok(model_first_weights(config, tensors, DTYPE_FP32, self->weights[c], &error));
    array_span all = {self->cast_weights[c], self->weights[c], tensors->elements};
    if (shape->device->precision == DTYPE_BF16) arrays_cast(NULL, &all, 1, DTYPE_BF16, DTYPE_FP32);
  }
  size_t bytes = (size_t)(shape->sequences * shape->length * config->width) * sizeof(float);
  for (int stage = 0; stage <= shape->stages; stage++) {
    assert_ok((self->d_streams[stage] = buffer_create(bytes, &error)));
    for (int slot = 0; slot < shape->slots; slot++) {
      assert_ok((self->streams[slot][stage] = buffer_create(bytes, &error)));
    }
  }
  model_stage each = *shape;
  for (each.stage = 0; each.stage < shape->stages; each.stage++) {
    assert_ok((self->modules[each.stage] = model_create_module(config, &each, &error)));
  }
  for (int slot = 0; slot < shape->slots; slot++) draw_batch(self, slot);
}

void pipeline_close(pipeline *self) {
  for (int i = 0; i <= MAX_STAGES; i++) {
    if (i < self->shape.stages) self->modules[i]->table->destroy(self->modules[i]);
    free(self->weights[i]);
    free(self->gradients[i]);
    free(self->cast_weights[i]);
    buffer_release(self->d_streams[i]);
    for (int slot = 0; slot < MAX_SLOTS; slot++) buffer_release(self->streams[slot][i]);
  }
  for (int slot = 0; slot < MAX_SLOTS; slot++) free(self->tokens[slot]);
  model_partition_clear(&self->partition);
}

module_pass pipeline_pass(pipeline *self, int stage, int slot, module_mode mode) {
  module_pass pass = {.mode = mode,
                      .slot = slot,
                      .tokens = self->tokens[slot],
                      .targets = self->targets[slot],
                      .positions = self->positions[slot],
                      .input = self->streams[slot][stage]->data,
                      .output = self->streams[slot][stage + 1]->data,
                      .loss_scale = 0.5F,
                      .d_output = self->d_streams[stage + 1]->data,
                      .d_input = self->d_streams[stage]->data};
  bool is_cast = self->shape.device->precision == DTYPE_BF16;
  for (size_t c = 0, used = 0; c < self->partition.count; c++) {
    const model_component *component = &self->partition.components[c];
    if (component->users[0] != stage && component->users[component->user_count - 1] != stage) {
      continue;
    }
    pass.weights[used] = is_cast ? self->cast_weights[c] : self->weights[c];
    pass.gradients[used++] = self->gradients[c];
  }
  return pass;
}

double pipeline_run(pipeline *self, module_mode mode) {
  double loss = 0;
  for (int slot = 0; slot < self->shape.slots; slot++) {
    for (int stage = 0; stage < self->shape.stages; stage++) {
      module_pass pass = pipeline_pass(self, stage, slot, mode);
      assert_ok(self->modules[stage]->table->forward(self->modules[stage], &pass, &error));
      loss += pass.loss;
    }
  }
  for (int slot = 0; mode == MODULE_TRAIN && slot < self->shape.slots; slot++) {
    for (int stage = self->shape.stages; stage-- > 0;) {
      module_pass pass = pipeline_pass(self, stage, slot, mode);
      assert_ok(self->modules[stage]->table->backward(self->modules[stage], &pass, &error));
    }
  }
  return loss;
}

static const float *gradients_of(const pipeline *self, const char *name) {
  for (size_t c = 0; c < self->partition.count; c++) {
    const layout_tensor *tensor = layout_find(&self->partition.components[c].tensors, name);
    if (tensor) return self->gradients[c] + tensor->offset;
  }
  fail_msg("%s is not trained", name);
  abort();
}

void pipeline_compare(const pipeline *whole, const pipeline *other, double tolerance) {
  for (size_t c = 0; c < other->partition.count; c++) {
    const layout *tensors = &other->partition.components[c].tensors;
    for (size_t t = 0; t < tensors->count; t++) {
      const layout_tensor *tensor = &tensors->tensors[t];
      const float *wanted = gradients_of(whole, tensor->name);
      double squares = 0, misses = 0;
      for (int64_t i = 0; i < tensor->elements; i++) {
        squares += pow(wanted[i], 2);
        misses += pow(other->gradients[c][tensor->offset + i] - wanted[i], 2);
      }
      if (!(sqrt(misses / squares) <= tolerance)) {
        fail_msg("%s is off by %g", tensor->name, sqrt(misses / squares));
      }
    }
  }
}

static bool draw_weights(void *context, size_t component, float *values, status *error) {
  (void)error;
  const layout *tensors = &((const model_partition *)context)->components[component].tensors;
  for (size_t t = 0; t < tensors->count; t++) {
    const layout_tensor *tensor = &tensors->tensors[t];
    float center = tensor->shape.rank == 1 && strstr(tensor->name, "weight") ? 1 : 0;
    for (int64_t i = tensor->offset; i < tensor->offset + tensor->elements; i++) {
      values[i] = center + 0.6F * (float)(random_uniform(7, (uint64_t)i) - 0.5);
    }
  }
  return true;
}

static const char *save(const model_config *config, const char *name) {
  const char *path = check_scratch_path(name);
  model_partition partition;
  model_partition_create(config, 1, &partition);
  folder_content content = {config, &partition, draw_weights, &partition};
  assert_ok(folder_export_file(path, &content, &error));
  model_partition_clear(&partition);
  return path;
}

static void make_sample(sample_kind kind, model_config *config) {
  *config = (model_config){.layers = 3,
                           .width = 18,
                           .heads = 2,
                           .context = 40,
                           .vocabulary = 11,
                           .hidden = 29,
                           .norm_epsilon = 1e-5,
                           .tied = kind != SAMPLE_GPT2_UNTIED && kind != SAMPLE_LLAMA_TOP};
  if (kind != SAMPLE_GPT2 && kind != SAMPLE_GPT2_UNTIED && kind != SAMPLE_GPT2_LORA) {
    config->qkv_bias = kind != SAMPLE_LLAMA && kind != SAMPLE_LLAMA_TOP;
    config->type = config->qkv_bias ? MODEL_QWEN2 : MODEL_LLAMA;
    config->heads = 4;
    config->key_heads = 2;
    config->head_width = 6;
    config->rotary.base = 100;
    config->window = config->qkv_bias ? 5 : 0;
    config->first_windowed_layer = 1;
  }
  config->path = save(config, "model.safetensors");
  if (kind == SAMPLE_GPT2_LORA || kind == SAMPLE_QWEN2_LORA) {
    config->lora = (model_lora){.rank = 3, .alpha = 2, .targets = json_string("all-linear")};
    config->lora.file = save(config, "adapter.safetensors");
  }
  if (kind == SAMPLE_QWEN2_PATCHY) {
    config->frozen =
        json_pack("[ssssss]", "model.embed_tokens", "*.0.*.k_proj", "*.1.*.q_proj.bias",
                  "*.up_proj", "*.2.*layernorm", "*.1.*.down_proj");
  }
  if (kind == SAMPLE_LLAMA_TOP) {
    config->frozen = json_pack("[ssss]", "*.embed_tokens", "*.[01]", "*.self_attn", "*layernorm");
  }
  assert_ok(model_check(config, 1, &error));
}

const model_config *pipeline_sample(sample_kind kind) {
  static model_config samples[SAMPLE_COUNT];
  if (!samples[kind].layers) make_sample(kind, &samples[kind]);
  return &samples[kind];
}
