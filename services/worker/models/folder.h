// Models as folders in Hugging Face's layout, and adapters in PEFT's.
#ifndef SERVICES_WORKER_MODELS_FOLDER_H
#define SERVICES_WORKER_MODELS_FOLDER_H

#include "services/worker/models/model.h"

// Reads config.json, and refuses what the native model would compute differently. The config's
// path is `folder`, and nothing in it is frozen.
bool folder_read_config(const char *folder, model_config *config, status *error);

// Whether it has a tokenizer whose ids are not simply a text's bytes.
bool folder_has_tokenizer(const char *folder);

// A workload's `description` of the model, which the caller owns; or NULL.
json_t *folder_describe_for_readers(const model_config *config, status *error);

// Gives the weights [tensors.elements] of one of the partition's components.
typedef bool folder_source(void *context, size_t component, float *values, status *error);

// A trained model: its components, and all else as the config starts it. With adapters that are
// not to be merged, it is those alone.
typedef struct folder_content {
  const model_config *config;
  const model_partition *partition;
  folder_source *source;
  void *context;
  // Without it, frozen tensors keep their bytes and the others are fp32.
  bool converts;
  dtype type;
  uint64_t shard_bytes;  // 0 for 5 GB
} folder_content;

// Both hold one component in memory at a time, and overwrite nothing. The folder gets the config
// and the tokenizer too: those of the config's folder, or else one whose tokens are bytes.
bool folder_export_file(const char *path, const folder_content *content, status *error);
bool folder_export(const char *folder, const folder_content *content, status *error);

#endif
