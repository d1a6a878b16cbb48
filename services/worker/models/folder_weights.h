// A trained model's tensors, as safetensors' writers take them.
#ifndef SERVICES_WORKER_MODELS_FOLDER_WEIGHTS_H
#define SERVICES_WORKER_MODELS_FOLDER_WEIGHTS_H

#include "services/worker/models/folder.h"

static inline bool folder_holds_adapter(const model_config *config) {
  return config->lora.rank && !config->lora.merge;
}

// Into one file, or else into a folder, in shards if need be.
bool folder_write_weights(const char *path, bool is_file, const folder_content *content,
                          status *error);

#endif
