#include "services/worker/models/weights.h"

#include <assert.h>
#include <string.h>

#include "kernels/update/arrays.h"
#include "services/worker/models/block.h"

static bool starts_with(const char *text, const char *start) {
  return !strncmp(text, start, strlen(start));
}

static block_name table_name(const first_weights *self, model_part part) {
  return block_tensor_name(self->config, 0, part, ROLE_WEIGHT);
}

static const layout_tensor *find_saved(const first_weights *self, const safetensors *files,
                                       const char *name) {
  const layout_tensor *found = layout_find(&files->tensors, name);
  // A model with no output layer, such as GPT2Model, saves its tensors without the prefix.
  const char *body = family_of(self->config)->body;
  if (!found && starts_with(name, body)) found = layout_find(&files->tensors, name + strlen(body));
  // Of a tied pair, safetensors' save_model keeps the name that sorts first.
  if (!found && self->config->tied && !strcmp(name, table_name(self, PART_TOKENS).text)) {
    found = layout_find(&files->tensors, table_name(self, PART_HEAD).text);
  }
  return found;
}

static const safetensors_entry *entry_of(const safetensors *files, const layout_tensor *saved) {
  assert(saved && files->tensors.tensors);
  return &files->entries[saved - files->tensors.tensors];
}

// transformers unties a model that has two different tables, whatever its config says.
static bool check_tie(const first_weights *self, status *error) {
  const layout_tensor *head = layout_find(&self->model.tensors, table_name(self, PART_HEAD).text);
  if (!self->config->tied || !head) return true;
  const safetensors_entry *a = entry_of(&self->model, head);
  const safetensors_entry *b =
      entry_of(&self->model, find_saved(self, &self->model, table_name(self, PART_TOKENS).text));
  return (a->size == b->size && !memcmp(a->bytes, b->bytes, a->size)) ||
         status_fail(
             error, STATUS_INVALID,
             "%s in '%s' differs from the token embedding: set tie_word_embeddings to false "
             "in config.json",
             head->name, self->config->path);
}

bool weights_open(first_weights *self, const model_config *config, status *error) {
  *self = (first_weights){.config = config};
  return (!config->path || safetensors_open(&self->model, config->path, error)) &&
         (!config->lora.file || safetensors_open(&self->adapter, config->lora.file, error)) &&
         check_tie(self, error);
}

void weights_close(first_weights *self) {
  safetensors_close(&self->model);
  safetensors_close(&self->adapter);
  buffer_release(self->made);
}

static bool is_adapter(const layout_tensor *tensor) {
  return starts_with(tensor->name, BLOCK_ADAPTER_PREFIX);
}

dtype weights_type(const first_weights *self, const layout_tensor *tensor) {
  const safetensors *files = is_adapter(tensor) ? &self->adapter : &self->model;
  const layout_tensor *saved = find_saved(self, files, tensor->name);
  dtype type = saved ? entry_of(files, saved)->type : DTYPE_COUNT;
  return type == DTYPE_COUNT ? DTYPE_FP32 : type;
}

static float *make_room(first_weights *self, const layout_tensor *tensor, status *error) {
  buffer_release(self->made);
  self->made = buffer_create((size_t)tensor->elements * sizeof(float), error);
  return self->made ? self->made->data : NULL;
}

static const void *read_saved(first_weights *self, safetensors *files, const layout_tensor *wanted,
                              status *error) {
  const layout_tensor *saved = find_saved(self, files, wanted->name);
  if (!saved) {
    status_set(error, STATUS_INVALID, "tensor '%s' is missing", wanted->name);
    return NULL;
  }
  if (!shape_equal(&saved->shape, &wanted->shape)) {
    status_set(error, STATUS_INVALID, "tensor '%s' has shape %s, where the config means %s",
               saved->name, shape_format(&saved->shape).text, shape_format(&wanted->shape).text);
    return NULL;
  }
  const safetensors_entry *entry = entry_of(files, saved);
  if (strcmp(entry->type_name, "F64")) return safetensors_values(files, saved, &(dtype){0}, error);
  float *values = make_room(self, wanted, error);
  for (int64_t i = 0; values && i < wanted->elements; i++) {
    double value;
    memcpy(&value, (const char *)entry->bytes + (size_t)i * sizeof value, sizeof value);
    values[i] = (float)value;
  }
  return values;
}

const void *weights_get(first_weights *self, const layout_tensor *tensor, status *error) {
  const model_config *config = self->config;
  const char *path = is_adapter(tensor) ? config->lora.file : config->path;
  if (!path) {
    float *values = make_room(self, tensor, error);
    if (values) model_initialize(config, config->seed, tensor, values);
    return values;
  }
  const void *values =
      read_saved(self, is_adapter(tensor) ? &self->adapter : &self->model, tensor, error);
  if (!values) status_add_context(error, "the weights in '%s'", path);
  return values;
}

bool model_first_weights(const model_config *config, const layout *tensors, dtype type,
                         void *values, status *error) {
  first_weights source;
  bool ok = weights_open(&source, config, error);
  for (size_t i = 0; ok && i < tensors->count; i++) {
    const layout_tensor *tensor = &tensors->tensors[i];
    array_span span = {.target = (char *)values + (size_t)tensor->offset * dtype_size(type),
                       .source = weights_get(&source, tensor, error),
                       .count = tensor->elements};
    ok = span.source != NULL;
    if (ok) arrays_cast(NULL, &span, 1, type, weights_type(&source, tensor));
  }
  weights_close(&source);
  return ok;
}
