#include "services/worker/models/folder.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/worker/models/adapter.h"
#include "services/worker/models/folder_config.h"
#include "services/worker/models/folder_weights.h"

#define MORE_TEMPLATES "additional_chat_templates"

// What a result takes over from the folder that it started from. The first are vocabularies.
enum { VOCABULARY_FILES = 3 };
static const char *const inherited[] = {"tokenizer.json",
                                        "tokenizer.model",
                                        "vocab.json",
                                        "merges.txt",
                                        "added_tokens.json",
                                        "special_tokens_map.json",
                                        "tokenizer_config.json",
                                        "chat_template.json",
                                        "chat_template.jinja",
                                        "generation_config.json"};

static bool copy_file(const char *from, const char *to, const char *name, status *error) {
  char *source = memory_format("%s/%s", from, name);
  char *target = memory_format("%s/%s", to, name);
  buffer *content = files_map(source, error);
  bool ok = content && files_replace(target, content->data, content->size, error);
  buffer_release(content);
  free(source);
  free(target);
  return ok;
}

static bool copy_templates(const char *from, const char *to, status *error) {
  char *source = memory_format("%s/" MORE_TEMPLATES, from);
  char *target = memory_format("%s/" MORE_TEMPLATES, to);
  DIR *list = opendir(source);
  bool ok = !list || files_make_folder(target, error);
  for (struct dirent *entry; ok && list && (entry = readdir(list));) {
    if (strstr(entry->d_name, ".jinja")) ok = copy_file(source, target, entry->d_name, error);
  }
  if (list) closedir(list);
  free(source);
  free(target);
  return ok;
}

static bool has_any(const char *folder, const char *const *names, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (safetensors_folder_has(folder, names[i])) return true;
  }
  return false;
}

static bool write_template(const char *folder, const char *text, status *error) {
  char *path = memory_format("%s/chat_template.jinja", folder);
  bool ok = files_replace(path, text, strlen(text), error);
  free(path);
  return ok;
}

static bool write_tokenizer(const char *folder, const model_config *config, status *error) {
  if (!config->path || !has_any(config->path, inherited, VOCABULARY_FILES)) {
    // A pipeline's default of 256 new tokens would run past a short context and fail.
    json_int_t new_tokens = MINIMUM((config->context + 1) / 2, 256);
    return folder_write_tokenizer(folder, config, error) &&
           safetensors_save_json(folder, "generation_config.json",
                                 json_pack("{s:I}", "max_new_tokens", new_tokens), error);
  }
  for (size_t i = 0; i < ARRAY_LENGTH(inherited); i++) {
    if (safetensors_folder_has(config->path, inherited[i]) &&
        !copy_file(config->path, folder, inherited[i], error)) {
      return false;
    }
  }
  return copy_templates(config->path, folder, error) &&
         (!config->chat_template || write_template(folder, config->chat_template, error));
}

static const char *const configs[] = {"config.json", ADAPTER_CONFIG_FILE};

static bool check_absent(const char *folder, const char *const *names, size_t count,
                         status *error) {
  for (size_t i = 0; i < count; i++) {
    if (!safetensors_folder_has(folder, names[i])) continue;
    return status_fail(error, STATUS_EXISTS, "'%s' already has a %s", folder, names[i]);
  }
  return true;
}

json_t *folder_describe_for_readers(const model_config *config, status *error) {
  json_t *model = folder_describe(config, DTYPE_FP32, error);
  json_t *lora = model && config->lora.rank ? adapter_describe(config, error) : NULL;
  if (!model || (config->lora.rank && !lora)) {
    json_decref(model);
    return NULL;
  }
  const char *base = config->hub_name ? config->hub_name : config->path;
  return json_pack("{so so* sb so*}", "config", model, "adapter_config", lora, "has_frozen",
                   lora || config->frozen, "base_model", base ? json_string(base) : NULL);
}

bool folder_export_file(const char *path, const folder_content *content, status *error) {
  return folder_write_weights(path, true, content, error);
}

static bool export_adapter(const char *folder, const folder_content *content, status *error) {
  char *path = memory_format("%s/" ADAPTER_WEIGHTS_FILE, folder);
  bool ok = files_make_folder(folder, error) && folder_export_file(path, content, error) &&
            adapter_write_config(folder, content->config, error);
  free(path);
  return ok;
}

bool folder_export(const char *folder, const folder_content *content, status *error) {
  const model_config *config = content->config;
  if (!check_absent(folder, configs, ARRAY_LENGTH(configs), error) ||
      !check_absent(folder, inherited, ARRAY_LENGTH(inherited), error)) {
    return false;
  }
  if (folder_holds_adapter(config)) {
    return export_adapter(folder, content, error) && write_tokenizer(folder, config, error) &&
           folder_name_tokenizer(folder, config, error);
  }
  json_t *described =
      folder_describe(config, content->converts ? content->type : DTYPE_FP32, error);
  bool ok = described && folder_write_weights(folder, false, content, error) &&
            safetensors_save_json(folder, "config.json", json_incref(described), error);
  json_decref(described);
  return ok && write_tokenizer(folder, config, error);
}
