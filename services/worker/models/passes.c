// The transformer as a module: forward, backward, and the extension of a cached sequence.
#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "services/worker/models/rehearsal.h"
#include "services/worker/models/rotary.h"
#include "services/worker/models/stream.h"

static run start_run(transformer *stage, const module_pass *pass) {
  assert(pass->slot >= 0 && pass->slot < stage->options.slots);
  run made = {.stage = stage,
              .device = stage->options.device,
              .slot = &stage->slots[pass->slot],
              .sequences = pass->sequences ? pass->sequences : stage->options.sequences,
              .length = pass->sequences ? pass->length : stage->options.length,
              .watcher = pass->watcher,
              .weights[SOURCE_FROZEN] = stage->frozen.values};
  made.rows = made.sequences * made.length;
  assert(made.rows <= stage->rows && made.length <= stage->options.length);
  memcpy((void *)made.weights, (const void *)pass->weights, sizeof pass->weights);
  return made;
}

// A GPU would read outside its tables, so the host checks.
static bool check_tokens(const run *self, const int32_t *tokens, int32_t lowest, status *error) {
  int64_t vocabulary = self->stage->config.vocabulary;
  for (int64_t row = 0; row < self->rows; row++) {
    if (tokens[row] >= lowest && tokens[row] < vocabulary) continue;
    return status_fail(error, STATUS_INVALID,
                       "token %d is outside the model's vocabulary of %" PRId64, tokens[row],
                       vocabulary);
  }
  return true;
}

static size_t number_bytes(const run *self) { return (size_t)self->rows * sizeof(int32_t); }

static bool take_tokens(const run *self, const int32_t *tokens, status *error) {
  if (!check_tokens(self, tokens, 0, error)) return false;
  memcpy(self->slot->host_tokens, tokens, number_bytes(self));
  self->device->table->upload(self->device, self->slot->tokens, tokens, number_bytes(self));
  return true;
}

static bool take_targets(const run *self, module_pass *pass, status *error) {
  if (!check_tokens(self, pass->targets, INT32_MIN, error)) return false;
  memcpy(self->slot->host_targets, pass->targets, number_bytes(self));
  self->slot->loss_scale = pass->loss_scale;
  pass->count = 0;
  for (int64_t row = 0; row < self->rows; row++) pass->count += pass->targets[row] >= 0;
  return true;
}

static bool take_positions(run *self, const int32_t *positions, status *error) {
  self->slot->packed = positions != NULL;
  if (!positions) return true;
  for (int64_t row = 0; row < self->rows; row++) {
    if (positions[row] == 0 || (row % self->length && positions[row] == positions[row - 1] + 1)) {
      continue;
    }
    return status_fail(error, STATUS_INVALID,
                       "position %d is neither 0 nor one more than the one before it",
                       positions[row]);
  }
  self->device->table->upload(self->device, self->slot->positions, positions, number_bytes(self));
  self->positions = self->slot->positions;
  return true;
}

static embedding_args describe_embedding(const run *self) {
  const model_config *config = &self->stage->config;
  const char *position_table = run_weight(self, PART_POSITIONS, ROLE_WEIGHT);
  if (position_table && self->extension) {
    position_table += transformer_bytes(self->stage, self->extension->cached * config->width);
  }
  return (embedding_args){.sequences = self->sequences,
                          .length = self->length,
                          .width = config->width,
                          .vocabulary = config->vocabulary,
                          .tokens = self->slot->tokens,
                          .positions = self->positions,
                          .token_table = run_weight(self, PART_TOKENS, ROLE_WEIGHT),
                          .position_table = position_table,
                          .output = self->output,
                          .d_output = self->stage->d_stream,
                          .d_token_table = run_gradient(self, PART_TOKENS, ROLE_WEIGHT),
                          .d_position_table = run_gradient(self, PART_POSITIONS, ROLE_WEIGHT)};
}

static void clear_padding_gradients(const run *self) {
  const transformer *stage = self->stage;
  size_t row_bytes = transformer_bytes(stage, stage->config.width);
  for (int64_t start = 0, end; start < self->rows; start = end + 1) {
    end = start;
    while (end < self->rows && self->slot->host_tokens[end] == stage->config.padding_token) end++;
    if (end == start) continue;
    self->device->table->zero(self->device, (char *)stage->d_stream + (size_t)start * row_bytes,
                              (size_t)(end - start) * row_bytes);
  }
}

static void enter_block(run *self, int position, const module_pass *pass) {
  self->arrays = &self->slot->blocks[position];
  self->input = self->arrays->input ? self->arrays->input : pass->input;
}

static void forward_block(run *self, int position, void *context) {
  module_pass *pass = context;
  const transformer *stage = self->stage;
  enter_block(self, position, pass);
  self->output = stage->copies_ends ? stage->scratch.input : pass->output;
  if (position + 1 < stage->block_count) self->output = self->arrays[1].input;
  if (self->block->index == 0) {
    embedding_args embedding = describe_embedding(self);
    self->device->table->embedding_forward(self->device, &embedding);
  } else if (!transformer_is_head(stage, self->block)) {
    layer_repeat(self, layer_forward);
  } else if (self->extension) {
    head_predict(self, self->extension->logits);
  } else {
    head_forward(self, pass);
  }
}

static bool end_run(const run *self, status *error) {
  device *on = self->device;
  return self->watcher.note_work ? on->table->streams->check(on, error)
                                 : on->table->finish(on, error);
}

static bool collect_loss(module *public, module_pass *pass, status *error) {
  const transformer *stage = (transformer *)public;
  return head_loss(stage, &stage->slots[pass->slot], &pass->loss, error);
}

static bool forward(module *public, module_pass *pass, status *error) {
  transformer *stage = (transformer *)public;
  run self = start_run(stage, pass);
  device *on = self.device;
  if ((stage->first && !take_tokens(&self, pass->tokens, error)) ||
      (stage->last && !take_targets(&self, pass, error)) ||
      !take_positions(&self, pass->positions, error)) {
    return false;
  }
  if (stage->copies_ends && !stage->first) {
    on->table->upload(on, self.slot->blocks[0].input, pass->input, public->input_bytes);
  }
  stream_walk(&self, 0, stage->block_count - 1, forward_block, pass);
  if (stage->copies_ends && !stage->last)
    on->table->download(on, pass->output, stage->scratch.input, public->output_bytes);
  return end_run(&self, error) &&
         (!stage->last || pass->defers_loss || collect_loss(public, pass, error));
}

static void backward_block(run *self, int position, void *context) {
  const module_pass *pass = context;
  const transformer *stage = self->stage;
  enter_block(self, position, pass);
  bool at_top = position == stage->block_count - 1;
  self->d_output = at_top && !stage->copies_ends ? pass->d_output : stage->d_stream;
  self->d_input = position == 0 && !stage->copies_ends ? pass->d_input : stage->d_stream;
  if (self->block->index == 0) {
    if (stage->config.has_padding) clear_padding_gradients(self);
    embedding_args embedding = describe_embedding(self);
    self->device->table->embedding_backward(self->device, &embedding);
  } else if (transformer_is_head(stage, self->block)) {
    head_backward(self);
  } else {
    if (stage->options.streams) layer_repeat(self, layer_forward);
    layer_repeat(self, layer_backward);
  }
}

// Where nothing below is trained, d_input is zeros, which a pipeline does not send.
static void hand_down(const transformer *stage, const module_pass *pass) {
  device *on = stage->options.device;
  size_t size = stage->public.input_bytes;
  if (transformer_trains_below(stage, stage->blocks, 0)) {
    if (stage->copies_ends) on->table->download(on, pass->d_input, stage->d_stream, size);
  } else if (stage->copies_ends) {
    memset(pass->d_input, 0, size);
  } else {
    on->table->zero(on, pass->d_input, size);
  }
}

static bool backward(module *public, const module_pass *pass, status *error) {
  transformer *stage = (transformer *)public;
  run self = start_run(stage, pass);
  self.is_backward = true;
  self.positions = self.slot->packed ? self.slot->positions : NULL;
  memcpy((void *)self.gradients, (const void *)pass->gradients, sizeof pass->gradients);
  int top = stage->block_count - 1;
  int bottom = 0;
  while (bottom <= top && !transformer_has_backward(stage, &stage->blocks[bottom])) bottom++;
  if (bottom <= top) {
    if (stage->copies_ends && !stage->last) {
      self.device->table->upload(self.device, stage->d_stream, pass->d_output,
                                 public->output_bytes);
    }
    stream_walk(&self, top, bottom, backward_block, (void *)pass);
  }
  if (!stage->first) hand_down(stage, pass);
  return end_run(&self, error);
}

static void destroy(module *public) { transformer_destroy((transformer *)public); }

module *model_create_module(const model_config *config, const model_stage *stage, status *error) {
  static const module_table table = {
      .forward = forward, .backward = backward, .destroy = destroy, .collect_loss = collect_loss};
  transformer *made = transformer_create(config, stage, error);
  if (!made) return NULL;
  made->public.table = &table;
  if (rehearsal_run(made, error)) return &made->public;
  transformer_destroy(made);
  return NULL;
}

bool model_extend(module *only_stage, const model_extension *extension, status *error) {
  transformer *stage = (transformer *)only_stage;
  assert(stage->first && stage->last && extension->count <= stage->options.length);
  assert(extension->cached + extension->count <= extension->capacity);
  assert(extension->capacity <= stage->config.context);
  module_pass pass = {.weights = {extension->weights}};
  run self = start_run(stage, &pass);
  self.extension = extension;
  self.sequences = 1;
  self.length = self.rows = extension->count;
  if (stage->rotary_table) {
    rotary_upload(&stage->config, self.device, stage->rotary_table, extension->cached, self.length);
  }
  if (!take_tokens(&self, extension->tokens, error)) return false;
  stream_walk(&self, 0, stage->block_count - 1, forward_block, &pass);
  return end_run(&self, error);
}
