// Models as folders in Hugging Face's layout.
#ifndef SERVICES_WORKER_MODELS_FOLDER_H
#define SERVICES_WORKER_MODELS_FOLDER_H

#include "services/worker/models/model.h"

// Reads config.json. Refuses what the native model would compute differently, and a folder whose
// tokenizer does not take bytes as tokens.
bool folder_read_config(const char *folder, model_config *config, status *error);

// Fills `values` [tensors->elements] from the folder's safetensors, whatever their float type.
bool folder_read_weights(const char *folder, const layout *tensors, float *values, status *error);

// Gives the weights [tensors.elements] of one of the partition's components.
typedef bool folder_source(void *context, size_t component, float *values, status *error);

// Writes config, weights and a byte tokenizer, one component in memory at a time. The folder is
// replaced only when all of it is on the disk, and only if it is empty or has a config.json.
bool folder_write(const char *folder, const model_config *config, const model_partition *partition,
                  folder_source *source, void *context, status *error);

#endif
