// The JSON files of a model's folder. folder.h declares the reading of config.json.
#ifndef SERVICES_WORKER_MODELS_FOLDER_CONFIG_H
#define SERVICES_WORKER_MODELS_FOLDER_CONFIG_H

#include "services/worker/models/model.h"

// A result's config.json: that of the config's folder, or a new one. NULL on failure.
json_t *folder_describe(const model_config *config, dtype type, status *error);

// tokenizer.json and tokenizer_config.json, for a tokenizer whose ids are a text's UTF-8 bytes.
bool folder_write_tokenizer(const char *folder, const model_config *config, status *error);

// GPT-2's tokenizer files name no class, so transformers takes it, and with it the end-of-text
// token, from config.json. This names it in a folder that has none.
bool folder_name_tokenizer(const char *folder, const model_config *config, status *error);

#endif
