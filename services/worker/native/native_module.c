#include "services/worker/native/native_module.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/devices.h"

typedef struct fed_model {
  native_source source;
  module *model;
  buffer *batches;  // for each slot, tokens, targets and positions
  bool is_borrowed;
} fed_model;

typedef struct fed_module {
  module public;
  device *device;
  fed_model *models;  // by task
  size_t count;
} fed_module;

static size_t batch_tokens(const job *settings) {
  return (size_t)(settings->micro_batch * settings->length);
}

static bool forward(module *public, module_pass *pass, status *error) {
  const fed_model *self = &((fed_module *)public)->models[pass->batch.task];
  const dataset *data = self->source.data;
  size_t count = batch_tokens(self->source.job);
  int32_t *start = (int32_t *)self->batches->data + 3 * count * (size_t)pass->slot;
  dataset_arrays arrays = {start, start + count, start + 2 * count};
  dataset_batch filled = dataset_fill(data, pass->mode, pass->batch, &arrays);
  pass->sequences = filled.sequences;
  pass->length = filled.length;
  pass->processed = (double)filled.tokens;
  pass->tokens = arrays.tokens;
  pass->targets = arrays.targets;
  pass->positions = data->has_positions ? arrays.positions : NULL;
  return self->model->table->forward(self->model, pass, error);
}

static bool backward(module *public, const module_pass *pass, status *error) {
  module *model = ((fed_module *)public)->models[pass->batch.task].model;
  return model->table->backward(model, pass, error);
}

static bool collect_loss(module *public, module_pass *pass, status *error) {
  module *model = ((fed_module *)public)->models[pass->batch.task].model;
  return model->table->collect_loss(model, pass, error);
}

static void destroy(module *public) {
  fed_module *self = (fed_module *)public;
  for (fed_model *each = self->models; each < self->models + self->count; each++) {
    if (each->is_borrowed) continue;
    if (each->model) each->model->table->destroy(each->model);
    buffer_release(each->batches);
  }
  if (self->device) self->device->table->destroy(self->device);
  free(self->models);
  free(self);
}

// All else is the same in the tasks of a job.
static bool have_one_shape(const job *a, const job *b) {
  return a->length == b->length && a->model.tied == b->model.tied &&
         !memcmp(a->model.piece_layers, b->model.piece_layers, sizeof a->model.piece_layers);
}

static bool borrow_model(const fed_module *self, fed_model *made) {
  for (const fed_model *earlier = self->models; earlier < made; earlier++) {
    if (!earlier->source.job || !have_one_shape(earlier->source.job, made->source.job)) continue;
    *made = (fed_model){made->source, earlier->model, earlier->batches, .is_borrowed = true};
    return true;
  }
  return false;
}

static bool create_model(fed_module *self, fed_model *made, const workload_stage *stage,
                         status *error) {
  const job *settings = made->source.job;
  if (settings->model.dropout > 0 && stage->stage == 0 && made == self->models) {
    log_line("the model's config.json names dropout of %g, and it trains without",
             settings->model.dropout);
  }
  model_stage shape = {.device = self->device,
                       .stage = stage->stage,
                       .stages = (int)settings->stages,
                       .slots = stage->slots,
                       .sequences = settings->micro_batch,
                       .length = settings->length,
                       .streams = settings->streams,
                       .ends_on_device = true};
  made->model = model_create_module(&settings->model, &shape, error);
  if (!made->model) return false;
  made->batches =
      buffer_create(3 * batch_tokens(settings) * (size_t)stage->slots * sizeof(int32_t), error);
  return made->batches != NULL;
}

module *native_module_open(const native_source *sources, size_t count, const workload_stage *stage,
                           device **memory, status *error) {
  static const module_table table = {forward, backward, destroy, .collect_loss = collect_loss};
  fed_module *self = memory_new(fed_module, 1);
  *self = (fed_module){.models = memory_new(fed_model, count), .count = count};
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    fed_model *made = &self->models[i];
    made->source = sources[i];
    if (!sources[i].job) continue;
    if (!self->device) self->device = devices_open_for(sources[i].job, stage, error);
    ok = self->device && (borrow_model(self, made) || create_model(self, made, stage, error));
    if (ok) self->public = *made->model;
    *memory = sources[i].job->streams ? NULL : self->device;
  }
  self->public.table = &table;
  if (ok) return &self->public;
  destroy(&self->public);
  *memory = NULL;
  return NULL;
}
