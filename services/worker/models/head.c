// The final norm, the output layer and the loss. Logits exist only for rows that have a target, and
// only for one chunk of them at a time, so backward makes each chunk's as it needs them. Where the
// loss cannot wait for that, forward makes them too, and keeps the first chunk for backward.
#include "services/base/memory.h"
#include "services/worker/models/run.h"

enum { ROW_STEP = 16 };  // fewer shapes of products, for libraries that plan each

static layer_norm_args describe_final_norm(const run *self) {
  return run_describe_norm(self, PART_FINAL_NORM, self->input, &self->arrays->norm, self->d_input);
}

static void upload_numbers(const run *self, int32_t *array, const int32_t *numbers, int64_t count) {
  self->device->table->upload(self->device, array, numbers, (size_t)count * sizeof *numbers);
}

// to[i] = from[rows[i]]
static void gather(const run *self, void *to, const void *from, const int32_t *rows,
                   int64_t count) {
  embedding_args args = {.sequences = 1,
                         .length = count,
                         .width = self->stage->config.width,
                         .vocabulary = self->rows,
                         .tokens = rows,
                         .token_table = from,
                         .output = to};
  if (count) self->device->table->embedding_forward(self->device, &args);
}

static void pick_rows(const run *self) {
  head_arrays *head = &self->stage->head;
  const int32_t *given = self->slot->host_targets;
  int64_t real = 0;
  for (int64_t row = 0; row < self->rows; row++) real += given[row] >= 0;
  head->count = MINIMUM((real + ROW_STEP - 1) / ROW_STEP * ROW_STEP, self->rows);
  if (head->count == self->rows) {
    upload_numbers(self, head->targets, given, self->rows);
    return;
  }
  int32_t *picks = head->host_numbers;
  int32_t *returns = picks + self->rows;
  int32_t *targets = returns + self->rows;
  int32_t next = 0;
  for (int32_t row = 0; row < self->rows; row++) {
    returns[row] = given[row] >= 0 ? next : (int32_t)head->count;
    if (given[row] < 0) continue;
    picks[next] = row;
    targets[next++] = given[row];
  }
  for (; next < head->count; next++) {
    picks[next] = 0;
    targets[next] = -1;
  }
  upload_numbers(self, head->picks, picks, head->count);
  upload_numbers(self, head->returns, returns, self->rows);
  upload_numbers(self, head->targets, targets, head->count);
  gather(self, head->picked, self->arrays->norm.output, head->picks, head->count);
}

static linear_args describe_chunk(const run *self, int64_t start) {
  const transformer *stage = self->stage;
  const head_arrays *head = &stage->head;
  bool all = head->count == self->rows;
  size_t skipped = transformer_bytes(stage, start * stage->config.width);
  const char *input = all ? self->arrays->norm.output : head->picked;
  char *d_input = all ? stage->d_branch : head->d_picked;
  return (linear_args){.rows = MINIMUM(head->chunk_rows, head->count - start),
                       .inputs = stage->config.width,
                       .outputs = stage->config.vocabulary,
                       .output_stride = head->stride,
                       .input = input + skipped,
                       .weight = run_weight(self, PART_HEAD, ROLE_WEIGHT),
                       .transposed = true,
                       .output = head->logits,
                       .d_output = head->logits,
                       .d_input = run_trains_below(self, PART_HEAD) ? d_input + skipped : NULL,
                       .d_weight = run_gradient(self, PART_HEAD, ROLE_WEIGHT)};
}

static void score_chunk(const run *self, int64_t start, bool trains) {
  device *on = self->device;
  const head_arrays *head = &self->stage->head;
  linear_args product = describe_chunk(self, start);
  on->table->linear_forward(on, &product);
  on->table->cross_entropy(on, &(cross_entropy_args){.rows = product.rows,
                                                     .vocabulary = product.outputs,
                                                     .logits = head->logits,
                                                     .targets = head->targets + start,
                                                     .losses = self->slot->losses + start,
                                                     .d_logits = trains ? head->logits : NULL,
                                                     .scale = self->slot->loss_scale,
                                                     .stride = head->stride});
}

static void note_scored(const run *self) {
  device *gpu = self->stage->public.gpu;
  self->slot->loss_count = self->stage->head.count;
  if (gpu) gpu->table->streams->record(gpu, STREAM_COMPUTE, self->slot->scored);
}

void head_forward(const run *self, const module_pass *pass) {
  device *on = self->device;
  head_arrays *head = &self->stage->head;
  layer_norm_args norm = describe_final_norm(self);
  on->table->layer_norm_forward(on, &norm);
  head->holder = NULL;
  if (pass->defers_loss && transformer_has_backward(self->stage, self->block)) return;
  bool trains = pass->mode == MODULE_TRAIN;
  pick_rows(self);
  for (int64_t chunk = (head->count + head->chunk_rows - 1) / head->chunk_rows; chunk-- > 0;) {
    score_chunk(self, chunk * head->chunk_rows, trains && chunk == 0);
  }
  if (trains) head->holder = self->slot;
  note_scored(self);
}

bool head_loss(const transformer *stage, const stage_slot *slot, double *loss, status *error) {
  device *on = stage->options.device;
  const float *losses = on->uses_host_memory ? slot->losses : stage->head.host_losses;
  size_t size = (size_t)slot->loss_count * sizeof *losses;
  if (!on->uses_host_memory &&
      !(on->table->streams->check(on, error) && on->table->streams->wait(on, slot->scored, error) &&
        (!size || on->table->transfer(on, stage->head.host_losses, slot->losses, size, error)))) {
    return false;
  }
  *loss = 0;
  for (int64_t row = 0; row < slot->loss_count; row++) *loss += losses[row];
  return true;
}

void head_backward(const run *self) {
  device *on = self->device;
  const transformer *stage = self->stage;
  head_arrays *head = &self->stage->head;
  bool held = head->holder == self->slot;
  head->holder = NULL;
  if (!held) pick_rows(self);
  for (int64_t start = 0; start < head->count; start += head->chunk_rows) {
    if (start || !held) score_chunk(self, start, true);
    linear_args product = describe_chunk(self, start);
    on->table->linear_backward(on, &product);
  }
  note_scored(self);
  if (!run_trains_below(self, PART_HEAD)) return;
  if (head->count < self->rows) {
    size_t row_bytes = transformer_bytes(stage, stage->config.width);
    on->table->zero(on, (char *)head->d_picked + (size_t)head->count * row_bytes, row_bytes);
    gather(self, stage->d_branch, head->d_picked, head->returns, self->rows);
  }
  layer_norm_args norm = describe_final_norm(self);
  on->table->layer_norm_backward(on, &norm);
}

void head_rehearse(const run *self, bool has_backward) {
  device *on = self->device;
  self->stage->head.count = self->rows;
  linear_args product = describe_chunk(self, 0);
  layer_norm_args norm = describe_final_norm(self);
  on->table->linear_forward(on, &product);
  if (!has_backward) return;
  on->table->linear_backward(on, &product);
  on->table->layer_norm_backward(on, &norm);
}

void head_predict(const run *self, void *logits) {
  device *on = self->device;
  head_arrays *head = &self->stage->head;
  layer_norm_args norm = describe_final_norm(self);
  on->table->layer_norm_forward(on, &norm);
  head->holder = NULL;
  head->count = 1;
  upload_numbers(self, head->picks, &(int32_t){(int32_t)self->rows - 1}, 1);
  gather(self, head->picked, self->arrays->norm.output, head->picks, 1);
  linear_args product = describe_chunk(self, 0);
  on->table->linear_forward(on, &product);
  on->table->download(on, logits, head->logits, transformer_bytes(self->stage, product.outputs));
}
