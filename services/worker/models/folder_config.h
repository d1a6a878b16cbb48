// The JSON files of a model's folder. folder.h declares the reading of config.json.
#ifndef SERVICES_WORKER_MODELS_FOLDER_CONFIG_H
#define SERVICES_WORKER_MODELS_FOLDER_CONFIG_H

#include "services/worker/models/model.h"

// config.json and generation_config.json.
bool folder_write_config(const char *folder, const model_config *config, status *error);

// tokenizer.json and tokenizer_config.json, for a tokenizer whose ids are a text's UTF-8 bytes.
bool folder_write_tokenizer(const char *folder, const model_config *config, status *error);

// Accepts a folder with such a tokenizer, or with none.
bool folder_check_tokenizer(const char *folder, status *error);

#endif
