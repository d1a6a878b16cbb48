// PEFT's description of an adapter.
#ifndef SERVICES_WORKER_MODELS_ADAPTER_H
#define SERVICES_WORKER_MODELS_ADAPTER_H

#include "services/worker/models/model.h"

#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"

// Whether the folder has an adapter, and no model.
bool adapter_is_in(const char *folder);

// adapter_config.json, which the caller owns; or NULL.
json_t *adapter_describe(const model_config *config, status *error);
bool adapter_write_config(const char *folder, const model_config *config, status *error);

typedef struct adapter {
  model_lora lora;  // owns its targets and its file's name
  char *base;       // the model's folder or name; NULL if the adapter does not say
  char *revision;   // on the hub; likewise
} adapter;

// Refuses all but plain LoRA. Call adapter_clear after a failure too.
bool adapter_read(const char *folder, adapter *self, status *error);
void adapter_clear(adapter *self);

#endif
