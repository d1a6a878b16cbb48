#include "services/cli/export_torch.h"

#include <stdlib.h>

#include "kernels/update/arrays.h"
#include "services/base/keys.h"
#include "services/base/memory.h"

#define CONFIG_FILE "config.json"

typedef struct torch_source {
  reading *commit;
  dtype type;
  safetensors *states;  // by stage
  size_t state_count;
  layout tensors;
  const safetensors_entry **buffers;  // by tensor; NULL for a parameter
  size_t *part_elements;

  size_t next_part;
  buffer *part;  // the one before it, in `type`
  size_t used_bytes;
} torch_source;

static bool open_states(torch_source *self, const state_list *states, status *error) {
  self->states = memory_new(safetensors, states->count);
  for (const module_bytes *each = states->items; each < states->items + states->count; each++) {
    if (each->size && !safetensors_parse(&self->states[self->state_count++],
                                         (buffer){each->data, each->size}, error)) {
      return status_wrap(error, "the commit's buffers");
    }
  }
  return true;
}

// Where several stages have a buffer, the last one's counts, as in the run's own model.
static bool add_buffers(torch_source *self, size_t element_bytes, status *error) {
  for (size_t stage = self->state_count; stage-- > 0;) {
    const safetensors *state = &self->states[stage];
    for (size_t i = 0; i < state->tensors.count; i++) {
      const layout_tensor *each = &state->tensors.tensors[i];
      size_t count = self->tensors.count;
      if (state->entries[i].size != (size_t)each->elements * element_bytes ||
          layout_find(&self->tensors, each->name)) {
        continue;
      }
      if (!layout_add(&self->tensors, each->name, each->shape, error)) return false;
      memory_append(self->buffers, count) = &state->entries[i];
    }
  }
  return true;
}

static bool add_parameters(torch_source *self, status *error) {
  self->part_elements = memory_new(size_t, self->commit->count);
  for (size_t i = 0; i < self->commit->count; i++) {
    size_t count = self->tensors.count;
    int64_t before = self->tensors.elements;
    if (!reading_add_tensors(self->commit, i, &self->tensors, error)) return false;
    self->part_elements[i] = (size_t)(self->tensors.elements - before);
    while (count < self->tensors.count) memory_append(self->buffers, count) = NULL;
  }
  return true;
}

// The widest types come first, so that each tensor is aligned in the file.
static bool list_tensors(torch_source *self, status *error) {
  for (size_t bytes = sizeof(int64_t); bytes; bytes /= 2) {
    if (!add_buffers(self, bytes, error)) return false;
    if (bytes == dtype_size(self->type) && !add_parameters(self, error)) return false;
  }
  return true;
}

static bool receive_part(torch_source *self, status *error) {
  size_t elements = self->part_elements[self->next_part];
  buffer_release(self->part);
  self->used_bytes = 0;
  buffer *wide = self->part = buffer_create(elements * sizeof(float), error);
  if (!wide || !reading_receive(self->commit, self->next_part++,
                                (struct iovec){wide->data, wide->size}, error)) {
    return false;
  }
  if (self->type == DTYPE_FP32) return true;
  self->part = buffer_create(elements * dtype_size(self->type), error);
  if (self->part) {
    array_span span = {self->part->data, wide->data, (int64_t)elements};
    arrays_cast(NULL, &span, 1, self->type, DTYPE_FP32);
  }
  buffer_release(wide);
  return self->part != NULL;
}

static bool next_parameter(void *context, const layout_tensor *tensor, const void **values,
                           status *error) {
  torch_source *self = context;
  size_t size = (size_t)tensor->elements * dtype_size(self->type);
  while (!self->part || self->used_bytes + size > self->part->size) {
    if (!receive_part(self, error)) return false;
  }
  *values = (char *)self->part->data + self->used_bytes;
  self->used_bytes += size;
  return true;
}

static bool write_with_config(const safetensors_content *content, const char *text,
                              const export_target *target, status *error) {
  static const char *const torch_names[] = {"float32", "bfloat16", "float16"};
  if (safetensors_folder_has(target->path, CONFIG_FILE)) {
    return status_fail(error, STATUS_EXISTS, "'%s' already has a " CONFIG_FILE, target->path);
  }
  json_t *config = keys_parse(text, "the model's config", error);
  if (!config) return false;
  json_object_set_new(config, "dtype", json_string(torch_names[target->type]));
  bool ok = export_target_write(target, content, error) &&
            safetensors_save_json(target->path, CONFIG_FILE, json_incref(config), error);
  json_decref(config);
  return ok;
}

static void clear_source(torch_source *self) {
  for (size_t i = 0; i < self->state_count; i++) safetensors_close(&self->states[i]);
  free(self->states);
  layout_clear(&self->tensors);
  free((void *)self->buffers);
  free(self->part_elements);
  buffer_release(self->part);
}

bool export_torch_write(reading *commit, const state_list *states, const export_target *target,
                        status *error) {
  torch_source self = {commit, target->type};
  bool ok = open_states(&self, states, error) && list_tensors(&self, error);
  safetensors_content content = {&self.tensors, self.type, next_parameter, &self,
                                 .copied = self.buffers};
  // With a config, `from_pretrained` would make up the frozen tensors at random.
  const PbModel *model = commit->parts[0].description->model;
  bool has_config = !target->is_file && model && *model->config && !model->has_frozen;
  ok = ok && (has_config ? write_with_config(&content, model->config, target, error)
                         : export_target_write(target, &content, error));
  clear_source(&self);
  return ok;
}
