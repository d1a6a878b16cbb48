#include "services/worker/models/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/update/arrays.h"
#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/worker/models/folder_config.h"

#define SHARD_BYTES ((uint64_t)5 * 1000 * 1000 * 1000)
#define BODY_PREFIX "transformer."
#define TOKEN_TABLE BODY_PREFIX "wte.weight"
#define OUTPUT_TABLE "lm_head.weight"

static const layout_tensor *find_saved(const layout *saved, const char *name) {
  const layout_tensor *found = layout_find(saved, name);
  // GPT2Model, which has no output layer, saves its tensors without the prefix.
  if (!found && !strncmp(name, BODY_PREFIX, strlen(BODY_PREFIX))) {
    found = layout_find(saved, name + strlen(BODY_PREFIX));
  }
  // Of a tied pair, safetensors' save_model keeps the name that sorts first.
  if (!found && !strcmp(name, TOKEN_TABLE)) found = layout_find(saved, OUTPUT_TABLE);
  return found;
}

static bool read_tensor(safetensors *files, const layout_tensor *wanted, float *values,
                        status *error) {
  const layout_tensor *saved = find_saved(&files->tensors, wanted->name);
  if (!saved) return status_fail(error, STATUS_INVALID, "tensor '%s' is missing", wanted->name);
  if (!shape_equal(&saved->shape, &wanted->shape)) {
    return status_fail(error, STATUS_INVALID,
                       "tensor '%s' has shape %s, where config.json means %s", saved->name,
                       shape_format(&saved->shape).text, shape_format(&wanted->shape).text);
  }
  dtype type;
  const void *source = safetensors_values(files, saved, &type, error);
  if (!source) return false;
  array_span span = {
      .target = values + wanted->offset, .source = source, .count = wanted->elements};
  arrays_cast(NULL, &span, 1, DTYPE_FP32, type);
  return true;
}

// transformers unties a model that has two different tables, whatever its config says.
static bool check_tie(const char *folder, const safetensors *files, status *error) {
  const layout_tensor *output = layout_find(&files->tensors, OUTPUT_TABLE);
  if (!output) return true;
  const safetensors_entry *a = &files->entries[output - files->tensors.tensors];
  const safetensors_entry *b =
      &files->entries[find_saved(&files->tensors, TOKEN_TABLE) - files->tensors.tensors];
  if (a->size == b->size && !memcmp(a->bytes, b->bytes, a->size)) return true;
  model_config config;
  if (!folder_read_config(folder, &config, error)) return false;
  return !config.tied ||
         status_fail(
             error, STATUS_INVALID,
             OUTPUT_TABLE
             " differs from the token embedding: set tie_word_embeddings to false in config.json");
}

bool folder_read_weights(const char *folder, const layout *tensors, float *values, status *error) {
  safetensors files;
  if (!safetensors_open(&files, folder, error)) return false;
  bool ok = check_tie(folder, &files, error);
  for (size_t i = 0; ok && i < tensors->count; i++) {
    ok = read_tensor(&files, &tensors->tensors[i], values, error);
  }
  safetensors_close(&files);
  return ok || status_wrap(error, "the weights in '%s'", folder);
}

// Serves the components' tensors in order, and fetches each component when its turn comes.
typedef struct component_cursor {
  const model_partition *partition;
  folder_source *source;
  void *context;
  float *values;          // has room for the largest component
  size_t next;            // the component after the one in `values`
  const layout *present;  // NULL at first
} component_cursor;

static bool serve_tensor(void *context, const layout_tensor *tensor, const void **values,
                         status *error) {
  component_cursor *self = context;
  while (!self->present || !layout_find(self->present, tensor->name)) {
    self->present = &self->partition->components[self->next].tensors;
    if (!self->source(self->context, self->next++, self->values, error)) return false;
  }
  *values = self->values + layout_find(self->present, tensor->name)->offset;
  return true;
}

static bool write_weights(const char *folder, component_cursor *cursor, status *error) {
  layout all = {0};
  int64_t largest = 0;
  bool ok = true;
  for (size_t i = 0; i < cursor->partition->count; i++) {
    const layout *part = &cursor->partition->components[i].tensors;
    largest = MAXIMUM(largest, part->elements);
    for (size_t j = 0; ok && j < part->count; j++) {
      ok = layout_add(&all, part->tensors[j].name, part->tensors[j].shape, error);
    }
  }
  buffer *room = ok ? buffer_create((size_t)largest * sizeof(float), error) : NULL;
  if (room) cursor->values = room->data;
  safetensors_content content = {&all, DTYPE_FP32, serve_tensor, cursor};
  ok = room && safetensors_write_folder(folder, &content, SHARD_BYTES, error);
  buffer_release(room);
  layout_clear(&all);
  return ok;
}

// Afterwards `draft` is the old folder, or gone.
static bool put_in_place(const char *draft, const char *folder, status *error) {
  if (rename(draft, folder)) {
    if (errno != ENOTEMPTY && errno != EEXIST) {
      return status_fail_errno(error, "cannot write the folder '%s'", folder);
    }
    if (!safetensors_folder_has(folder, "config.json")) {
      return status_fail(error, STATUS_EXISTS, "'%s' holds other files than a model's", folder);
    }
    // Network file systems cannot exchange two names.
    if (renameat2(AT_FDCWD, draft, AT_FDCWD, folder, RENAME_EXCHANGE)) {
      return files_remove_tree(folder, error) && put_in_place(draft, folder, error);
    }
  }
  return files_sync_name(folder, error);
}

bool folder_write(const char *folder, const model_config *config, const model_partition *partition,
                  folder_source *source, void *context, status *error) {
  char *target = memory_string(folder);
  for (size_t end = strlen(target); end > 1 && target[end - 1] == '/';) target[--end] = '\0';
  char *draft = memory_format("%s.partial", target);
  component_cursor cursor = {.partition = partition, .source = source, .context = context};
  bool ok = files_remove_tree(draft, error) && write_weights(draft, &cursor, error) &&
            folder_write_config(draft, config, error) &&
            folder_write_tokenizer(draft, config, error) && put_in_place(draft, target, error);
  files_remove_tree(draft, &(status){0});
  free(draft);
  free(target);
  return ok;
}
