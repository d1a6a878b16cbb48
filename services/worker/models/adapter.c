#include "services/worker/models/adapter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/keys.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/worker/models/block.h"

bool adapter_is_in(const char *folder) {
  return safetensors_folder_has(folder, ADAPTER_CONFIG_FILE) &&
         !safetensors_folder_has(folder, "config.json");
}

// The shortest end of its modules' names that no other part's have.
static const char *short_name(const model_family *family, model_part part) {
  const char *leaf = strrchr(family->parts[part], '.') + 1;
  for (model_part other = 0; other < PART_COUNT; other++) {
    if (other != part && family->parts[other] && block_is_targeted_by(leaf, family->parts[other])) {
      return family->parts[part];
    }
  }
  return leaf;
}

static json_t *list_targets(const model_config *config) {
  json_t *targets = json_array();
  for (model_part part = PART_QUERY; part <= PART_DOWN; part++) {
    json_t *modules = json_array();
    for (int64_t index = 1; index <= config->layers; index++) {
      if (!block_is_adapted(config, index, part)) continue;
      json_array_append_new(modules, json_string(block_module_name(config, index, part).text));
    }
    if (json_array_size(modules) == (size_t)config->layers) {
      json_array_append_new(targets, json_string(short_name(family_of(config), part)));
    } else {
      json_array_extend(targets, modules);
    }
    json_decref(modules);
  }
  return targets;
}

json_t *adapter_describe(const model_config *config, status *error) {
  char *absolute = realpath(config->path, NULL);
  if (!absolute) {
    status_set_errno(error, "cannot find the model '%s'", config->path);
    return NULL;
  }
  double alpha = config->lora.alpha;
  json_t *file = json_pack(
      "{s:s, s:s, s:o?, s:I, s:o, s:f, s:s, s:b, s:b, s:o, s:s?}", "peft_type", "LORA", "task_type",
      "CAUSAL_LM", "base_model_name_or_path",
      json_string(config->hub_name ? config->hub_name : absolute), "r",
      (json_int_t)config->lora.rank, "lora_alpha",
      alpha == floor(alpha) ? json_integer((json_int_t)alpha) : json_real(alpha), "lora_dropout",
      0.0, "bias", "none", "fan_in_fan_out", family_of(config)->input_major, "inference_mode", true,
      "target_modules", list_targets(config), "revision", config->hub_revision);
  free(absolute);
  return file;
}

bool adapter_write_config(const char *folder, const model_config *config, status *error) {
  json_t *file = adapter_describe(config, error);
  return file && safetensors_save_json(folder, ADAPTER_CONFIG_FILE, file, error);
}

typedef struct settings {
  model_lora lora;
  int type;
  bool stabilized;
  const char *base, *revision;
} settings;

static const key adapter_keys[] = {
    {"peft_type", KEY_CHOICE, offsetof(settings, type),
     .choices = (const char *const[]){"LORA", NULL}},
    {"r", KEY_INTEGER, offsetof(settings, lora.rank), "8", .range = "[1, 65536]"},
    {"lora_alpha", KEY_NUMBER, offsetof(settings, lora.alpha), "8", .range = "(0, inf)"},
    {"use_rslora", KEY_FLAG, offsetof(settings, stabilized), "false"},
    {"base_model_name_or_path", KEY_TEXT, offsetof(settings, base)},
    {"revision", KEY_TEXT, offsetof(settings, revision)},
    {0},
};

// Variants that change the result with no tensor of their own to show it.
static bool check_plain(const json_t *file, status *error) {
  static const char *const names[] = {
      "rank_pattern",      "alpha_pattern", "layer_replication", "alora_invocation_tokens",
      "target_parameters", "use_qalora",    "use_dora"};
  for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
    const json_t *value = keys_lookup(file, names[i]);
    if (!json_is_true(value) && !json_object_size(value) && !json_array_size(value)) continue;
    return status_fail(error, STATUS_INVALID, "%s is set, and only plain LoRA is computed",
                       names[i]);
  }
  const char *start = json_string_value(keys_lookup(file, "init_lora_weights"));
  return !start || !strcmp(start, "gaussian") || !strcmp(start, "eva") ||
         !strcmp(start, "orthogonal") ||
         status_fail(error, STATUS_INVALID,
                     "init_lora_weights is %s, which changes the model's own weights", start);
}

static bool read_config(const char *folder, adapter *self, status *error) {
  json_t *file = safetensors_load_json(folder, ADAPTER_CONFIG_FILE, error);
  if (!file) return false;
  settings read = {0};
  bool ok = keys_read_known(adapter_keys, file, &read, error) && check_plain(file, error);
  if (ok) {
    self->lora = read.lora;
    if (read.stabilized) self->lora.alpha *= sqrt((double)read.lora.rank);
    if (read.base && *read.base) self->base = memory_string(read.base);
    if (read.revision) self->revision = memory_string(read.revision);
  }
  json_decref(file);
  return ok || status_wrap(error, "'%s/" ADAPTER_CONFIG_FILE "'", folder);
}

// The tensors say which modules have an adapter, however the config spells that.
static bool add_target(adapter *self, const char *name, status *error) {
  size_t prefix = strlen(BLOCK_ADAPTER_PREFIX);
  const char *end = strstr(name, ".lora_");
  bool is_a = end && !strcmp(end, ".lora_A.weight");
  if (strncmp(name, BLOCK_ADAPTER_PREFIX, prefix) || !end || end < name + prefix ||
      !(is_a || !strcmp(end, ".lora_B.weight"))) {
    return status_fail(error, STATUS_INVALID, "'%s' has the tensor '%s', which is not plain LoRA's",
                       self->lora.file, name);
  }
  if (is_a) {
    json_array_append_new(self->lora.targets,
                          json_stringn(name + prefix, (size_t)(end - name) - prefix));
  }
  return true;
}

bool adapter_read(const char *folder, adapter *self, status *error) {
  *self = (adapter){0};
  if (!read_config(folder, self, error)) return false;
  self->lora.file = memory_format("%s/" ADAPTER_WEIGHTS_FILE, folder);
  self->lora.targets = json_array();
  safetensors weights;
  if (!safetensors_open(&weights, self->lora.file, error)) return false;
  bool ok = true;
  for (size_t i = 0; ok && i < weights.tensors.count; i++) {
    ok = add_target(self, weights.tensors.tensors[i].name, error);
  }
  safetensors_close(&weights);
  return ok;
}

void adapter_clear(adapter *self) {
  json_decref(self->lora.targets);
  free((void *)self->lora.file);
  free(self->base);
  free(self->revision);
  *self = (adapter){0};
}
