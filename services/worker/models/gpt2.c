// GPT-2's forward and backward. Each operation's arguments are put together once, for both
// directions; the gradients flow through three arrays that all layers share.
#include <assert.h>

#include "services/worker/models/gpt2_stage.h"

typedef struct run {
  const gpt2_stage *stage;
  const module_pass *pass;
  const gpt2_slot *slot;
  device *device;
} run;

static run start_run(const gpt2_stage *stage, const module_pass *pass) {
  assert(pass->slot >= 0 && pass->slot < stage->options.slots);
  return (run){stage, pass, &stage->slots[pass->slot], stage->options.device};
}

static const void *weight_at(const run *self, gpt2_place place) {
  return (const char *)self->pass->weights[place.component] +
         (size_t)place.offset * dtype_size(self->device->precision);
}

// A forward may come with no gradients.
static float *gradient_at(const run *self, gpt2_place place) {
  float *gradients = self->pass->gradients[place.component];
  return gradients ? gradients + place.offset : NULL;
}

// The residual stream as it enters a layer, or with `layer_count` as it leaves the last.
static const void *stream_before(const run *self, int64_t layer) {
  if (layer > 0) return self->slot->layers[layer - 1].output;
  return self->stage->first ? self->slot->embedded : self->pass->input;
}

static embedding_args describe_embedding(const run *self) {
  const gpt2_stage *stage = self->stage;
  return (embedding_args){.sequences = stage->options.sequences,
                          .length = stage->options.length,
                          .width = stage->config.width,
                          .vocabulary = stage->config.vocabulary,
                          .tokens = self->slot->tokens,
                          .token_table = weight_at(self, stage->token_table),
                          .position_table = weight_at(self, stage->position_table),
                          .output = self->slot->embedded,
                          .d_output = stage->d_stream,
                          .d_token_table = gradient_at(self, stage->token_table),
                          .d_position_table = gradient_at(self, stage->position_table)};
}

static layer_norm_args describe_norm(const run *self, const gpt2_affine *part, const void *input,
                                     const gpt2_norm_arrays *arrays) {
  return (layer_norm_args){.rows = self->stage->rows,
                           .width = self->stage->config.width,
                           .epsilon = (float)self->stage->config.norm_epsilon,
                           .input = input,
                           .gain = weight_at(self, part->weight),
                           .bias = weight_at(self, part->bias),
                           .output = arrays->output,
                           .mean = arrays->mean,
                           .inverse_deviation = arrays->inverse_deviation,
                           .d_output = self->stage->d_branch,
                           .d_input = self->stage->d_stream,
                           .d_gain = gradient_at(self, part->weight),
                           .d_bias = gradient_at(self, part->bias)};
}

// `arrays` holds the activations and their gradients.
static linear_args describe_linear(const run *self, const gpt2_affine *part, linear_args arrays) {
  arrays.rows = self->stage->rows;
  arrays.inputs = part->inputs;
  arrays.outputs = part->outputs;
  arrays.weight = weight_at(self, part->weight);
  arrays.bias = weight_at(self, part->bias);
  arrays.d_weight = gradient_at(self, part->weight);
  arrays.d_bias = gradient_at(self, part->bias);
  return arrays;
}

typedef struct layer_operations {
  layer_norm_args attention_norm;
  linear_args attention_in;
  attention_args attention;
  linear_args attention_out;
  layer_norm_args feed_norm;
  linear_args feed_in;
  gelu_args gelu;
  linear_args feed_out;
} layer_operations;

static void describe_attention(const run *self, int64_t layer, layer_operations *made) {
  const gpt2_stage *stage = self->stage;
  const gpt2_affine *parts = stage->layers[layer].parts;
  const gpt2_layer_arrays *arrays = &self->slot->layers[layer];
  const void *input = stream_before(self, layer);
  made->attention_norm =
      describe_norm(self, &parts[GPT2_ATTENTION_NORM], input, &arrays->attention_norm);
  made->attention_norm.d_residual = stage->d_stream;
  if (layer == 0 && !stage->first) made->attention_norm.d_input = self->pass->d_input;
  made->attention_in = describe_linear(self, &parts[GPT2_ATTENTION_IN],
                                       (linear_args){.input = arrays->attention_norm.output,
                                                     .output = arrays->qkv,
                                                     .d_output = stage->d_wide,
                                                     .d_input = stage->d_branch});
  made->attention = (attention_args){.sequences = stage->options.sequences,
                                     .length = stage->options.length,
                                     .heads = stage->config.heads,
                                     .head_width = stage->config.width / stage->config.heads,
                                     .qkv = arrays->qkv,
                                     .output = arrays->attended,
                                     .log_sum_exp = arrays->log_sum_exp,
                                     .d_output = stage->d_branch,
                                     .d_qkv = stage->d_wide};
  made->attention_out = describe_linear(self, &parts[GPT2_ATTENTION_OUT],
                                        (linear_args){.input = arrays->attended,
                                                      .residual = input,
                                                      .output = arrays->middle,
                                                      .d_output = stage->d_stream,
                                                      .d_input = stage->d_branch});
}

static void describe_feed_forward(const run *self, int64_t layer, layer_operations *made) {
  const gpt2_stage *stage = self->stage;
  const gpt2_affine *parts = stage->layers[layer].parts;
  const gpt2_layer_arrays *arrays = &self->slot->layers[layer];
  void *output = arrays->output ? arrays->output : self->pass->output;
  const void *d_output = arrays->output ? stage->d_stream : self->pass->d_output;
  made->feed_norm = describe_norm(self, &parts[GPT2_FEED_NORM], arrays->middle, &arrays->feed_norm);
  made->feed_norm.d_residual = d_output;
  made->feed_in = describe_linear(self, &parts[GPT2_FEED_IN],
                                  (linear_args){.input = arrays->feed_norm.output,
                                                .output = arrays->expanded,
                                                .d_output = stage->d_wide,
                                                .d_input = stage->d_branch});
  made->gelu = (gelu_args){.count = stage->rows * stage->config.hidden,
                           .input = arrays->expanded,
                           .output = arrays->activated,
                           .d_output = stage->d_wide,
                           .d_input = stage->d_wide};
  made->feed_out = describe_linear(self, &parts[GPT2_FEED_OUT],
                                   (linear_args){.input = arrays->activated,
                                                 .residual = arrays->middle,
                                                 .output = output,
                                                 .d_output = d_output,
                                                 .d_input = stage->d_wide});
}

static layer_operations describe_layer(const run *self, int64_t layer) {
  layer_operations made;
  describe_attention(self, layer, &made);
  describe_feed_forward(self, layer, &made);
  return made;
}

typedef struct head_operations {
  layer_norm_args norm;
  linear_args linear;
} head_operations;

static head_operations describe_head(const run *self) {
  const gpt2_stage *stage = self->stage;
  return (head_operations){
      .norm = describe_norm(self, &stage->final_norm, stream_before(self, stage->layer_count),
                            &self->slot->final_norm),
      .linear = {.rows = stage->rows,
                 .inputs = stage->config.width,
                 .outputs = stage->config.vocabulary,
                 .input = self->slot->final_norm.output,
                 .weight = weight_at(self, stage->head),
                 .transposed = true,
                 .output = self->slot->logits,
                 .d_output = self->slot->logits,
                 .d_input = stage->d_branch,
                 .d_weight = gradient_at(self, stage->head)}};
}

static void layer_forward(device *on, const layer_operations *layer) {
  on->table->layer_norm_forward(on, &layer->attention_norm);
  on->table->linear_forward(on, &layer->attention_in);
  on->table->attention_forward(on, &layer->attention);
  on->table->linear_forward(on, &layer->attention_out);
  on->table->layer_norm_forward(on, &layer->feed_norm);
  on->table->linear_forward(on, &layer->feed_in);
  on->table->gelu_forward(on, &layer->gelu);
  on->table->linear_forward(on, &layer->feed_out);
}

static void layer_backward(device *on, const layer_operations *layer) {
  on->table->linear_backward(on, &layer->feed_out);
  on->table->gelu_backward(on, &layer->gelu);
  on->table->linear_backward(on, &layer->feed_in);
  on->table->layer_norm_backward(on, &layer->feed_norm);
  on->table->linear_backward(on, &layer->attention_out);
  on->table->attention_backward(on, &layer->attention);
  on->table->linear_backward(on, &layer->attention_in);
  on->table->layer_norm_backward(on, &layer->attention_norm);
}

// A GPU would read outside its tables, so the host checks.
static bool upload_tokens(const run *self, int32_t *array, const int32_t *tokens, int32_t lowest,
                          status *error) {
  for (int64_t row = 0; row < self->stage->rows; row++) {
    if (tokens[row] >= lowest && tokens[row] < self->stage->config.vocabulary) continue;
    return status_fail(error, STATUS_INVALID, "token %d is outside the model's vocabulary of %ld",
                       tokens[row], self->stage->config.vocabulary);
  }
  self->device->table->upload(self->device, array, tokens,
                              (size_t)self->stage->rows * sizeof *tokens);
  return true;
}

static double score(const run *self) {
  const gpt2_stage *stage = self->stage;
  device *on = self->device;
  cross_entropy_args args = {
      .rows = stage->rows,
      .vocabulary = stage->config.vocabulary,
      .logits = self->slot->logits,
      .targets = stage->targets,
      .losses = stage->losses,
      .d_logits = self->pass->mode == MODULE_TRAIN ? self->slot->logits : NULL,
      .scale = self->pass->loss_scale};
  on->table->cross_entropy(on, &args);
  on->table->download(on, stage->host_losses, stage->losses, (size_t)stage->rows * sizeof(float));
  double loss = 0;
  for (int64_t row = 0; row < stage->rows; row++) loss += stage->host_losses[row];
  return loss;
}

static bool forward(module *public, module_pass *pass, status *error) {
  gpt2_stage *stage = (gpt2_stage *)public;
  run self = start_run(stage, pass);
  device *on = self.device;
  bool scored = stage->last && pass->targets;
  assert(scored || !stage->last || pass->mode == MODULE_EVALUATE);
  if (scored && !upload_tokens(&self, stage->targets, pass->targets, INT32_MIN, error)) {
    return false;
  }
  if (stage->first) {
    if (!upload_tokens(&self, self.slot->tokens, pass->tokens, 0, error)) return false;
    embedding_args embedding = describe_embedding(&self);
    on->table->embedding_forward(on, &embedding);
  }
  for (int64_t layer = 0; layer < stage->layer_count; layer++) {
    layer_operations operations = describe_layer(&self, layer);
    layer_forward(on, &operations);
  }
  if (stage->last) {
    head_operations head = describe_head(&self);
    on->table->layer_norm_forward(on, &head.norm);
    on->table->linear_forward(on, &head.linear);
    stage->latest_logits = self.slot->logits;
    pass->loss = scored ? score(&self) : 0;
  }
  return on->table->finish(on, error);
}

static bool backward(module *public, const module_pass *pass, status *error) {
  const gpt2_stage *stage = (gpt2_stage *)public;
  run self = start_run(stage, pass);
  device *on = self.device;
  if (stage->last) {
    head_operations head = describe_head(&self);
    on->table->linear_backward(on, &head.linear);
    on->table->layer_norm_backward(on, &head.norm);
  }
  for (int64_t layer = stage->layer_count - 1; layer >= 0; layer--) {
    layer_operations operations = describe_layer(&self, layer);
    layer_backward(on, &operations);
  }
  if (stage->first) {
    embedding_args embedding = describe_embedding(&self);
    on->table->embedding_backward(on, &embedding);
  }
  return on->table->finish(on, error);
}

static void destroy(module *public) { gpt2_stage_destroy((gpt2_stage *)public); }

module *model_create_module(const model_config *config, const model_stage *stage, status *error) {
  static const module_table table = {.forward = forward, .backward = backward, .destroy = destroy};
  gpt2_stage *made = gpt2_stage_create(config, stage, error);
  if (!made) return NULL;
  made->public.table = &table;
  return &made->public;
}

const void *model_logits(const module *last_stage, int64_t row) {
  const gpt2_stage *stage = (const gpt2_stage *)last_stage;
  assert(stage->latest_logits && row >= 0 && row < stage->rows);
  return (const char *)stage->latest_logits +
         (size_t)(row * stage->config.vocabulary) * dtype_size(stage->options.device->precision);
}
