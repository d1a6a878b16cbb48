// Hugging Face's safetensors: single files, and folders with one file or with shards and an index.
#ifndef SERVICES_BASE_SAFETENSORS_H
#define SERVICES_BASE_SAFETENSORS_H

#include <jansson.h>

#include "services/base/buffer.h"
#include "services/base/dtype.h"
#include "services/base/layout.h"

typedef struct safetensors_entry {
  const char *type_name;  // as the file spells it: "F32", "I64"
  dtype type;             // DTYPE_COUNT for all but F32, BF16 and F16
  const void *bytes;      // in the mapped file, and not always aligned: see safetensors_values
  size_t size;
} safetensors_entry;

typedef struct safetensors {
  layout tensors;              // in the order in which they lie in the files
  safetensors_entry *entries;  // [tensors.count]
  buffer **buffers;            // what the entries point into
  size_t buffer_count;
} safetensors;

// Maps a file, or a folder's model.safetensors, or the shards that its index names, and checks
// every size and offset. On failure there is nothing to close.
bool safetensors_open(safetensors *self, const char *path, status *error);

// The same for the file with which `bytes` begin. They must outlive it.
bool safetensors_parse(safetensors *self, buffer bytes, status *error);
void safetensors_close(safetensors *self);

// The elements of one of self->tensors, aligned to their type and valid until it is closed.
// NULL for a type that is not a dtype.
const void *safetensors_values(safetensors *self, const layout_tensor *tensor, dtype *type,
                               status *error);

// Points `values` at a tensor's elements, which stay valid until the next call. It is called once
// for each tensor, in the layout's order.
typedef bool safetensors_source(void *context, const layout_tensor *tensor, const void **values,
                                status *error);

// Fills `room` with the next bytes of all tensors, end to end.
typedef bool safetensors_stream(void *context, buffer room, status *error);

typedef struct safetensors_content {
  const layout *tensors;
  dtype type;  // of the source's values, and in the file
  safetensors_source *source;
  void *context;
  const dtype *types;          // NULL, or one for each tensor in place of `type`
  safetensors_stream *stream;  // if there is no `source`
  // NULL, or for each tensor NULL or an entry to write as it is, without asking the source.
  const safetensors_entry *const *copied;
} safetensors_content;

// Both refuse to replace weights, sync what they write, and leave no file behind on failure.
bool safetensors_write_file(const char *path, const safetensors_content *content, status *error);

// Creates the folder if need be. Writes model.safetensors, or shards and their index if the tensors
// exceed `shard_bytes`. Only a shard with a single tensor holds more than that.
bool safetensors_write_folder(const char *folder, const safetensors_content *content,
                              uint64_t shard_bytes, status *error);

// For the JSON objects that lie beside the weights: the index, a configuration, a tokenizer.
// Saving takes over the reference.
json_t *safetensors_load_json(const char *folder, const char *name, status *error);
bool safetensors_save_json(const char *folder, const char *name, json_t *object, status *error);

// Whether the folder has an entry of that name.
bool safetensors_folder_has(const char *folder, const char *name);

#endif
