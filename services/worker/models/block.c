#include "services/worker/models/block.h"

#include <assert.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

block_name block_module_name(const model_config *config, int64_t index, model_part part) {
  const model_family *family = family_of(config);
  block_name name;
  if (part_is_in_layer(part)) {
    snprintf(name.text, sizeof name.text, "%s%s%" PRId64 ".%s", family->body, family->layers,
             index - 1, family->parts[part]);
  } else {
    snprintf(name.text, sizeof name.text, "%s%s", part == PART_HEAD ? "" : family->body,
             family->parts[part]);
  }
  return name;
}

block_name block_tensor_name(const model_config *config, int64_t index, model_part part,
                             tensor_role role) {
  static const char *const endings[ROLE_COUNT] = {"weight", "bias", "lora_A.weight",
                                                  "lora_B.weight"};
  block_name name;
  snprintf(name.text, sizeof name.text, "%s%.80s.%s", role >= ROLE_A ? BLOCK_ADAPTER_PREFIX : "",
           block_module_name(config, index, part).text, endings[role]);
  return name;
}

bool block_is_frozen_by(const char *pattern, const char *tensor_name) {
  char start[sizeof(block_name)];
  snprintf(start, sizeof start, "%s", tensor_name);
  for (char *end = start + strlen(start); end; end = strrchr(start, '.')) {
    *end = '\0';
    if (!fnmatch(pattern, start, 0)) return true;
  }
  return false;
}

bool block_is_targeted_by(const char *target, const char *module_name) {
  if (strlen(target) > strlen(module_name)) return false;
  const char *end = module_name + strlen(module_name) - strlen(target);
  return !strcmp(end, target) && (end == module_name || end[-1] == '.');
}

static bool any_of(const json_t *list, bool (*names)(const char *, const char *),
                   const char *name) {
  for (size_t i = 0; i < json_array_size(list); i++) {
    if (names(json_string_value(json_array_get(list, i)), name)) return true;
  }
  return false;
}

static bool is_frozen(const model_config *config, int64_t index, model_part part,
                      tensor_role role) {
  if (json_is_integer(config->frozen)) return index <= json_integer_value(config->frozen);
  return any_of(config->frozen, block_is_frozen_by,
                block_tensor_name(config, index, part, role).text);
}

bool block_is_adapted(const model_config *config, int64_t index, model_part part) {
  if (!config->lora.rank || !part_is_in_layer(part) || !family_part_sizes(config, part).inputs ||
      is_frozen(config, index, part, ROLE_WEIGHT)) {
    return false;
  }
  const json_t *targets = config->lora.targets;
  if (!targets) return family_of(config)->adapted[part];
  return json_is_string(targets) ||
         any_of(targets, block_is_targeted_by, block_module_name(config, index, part).text);
}

// Its rank is 0 where the part has no such tensor.
static tensor_shape shape_of(const model_config *config, int64_t index, model_part part,
                             tensor_role role) {
  part_sizes sizes = family_part_sizes(config, part);
  bool present = role == ROLE_WEIGHT ? sizes.outputs > 0 : sizes.biased;
  if (role >= ROLE_A) present = block_is_adapted(config, index, part);
  if (!present) return (tensor_shape){0};
  if (role == ROLE_A) return (tensor_shape){2, {config->lora.rank, sizes.inputs}};
  if (role == ROLE_B) return (tensor_shape){2, {sizes.outputs, config->lora.rank}};
  if (role == ROLE_BIAS || !sizes.inputs) return (tensor_shape){1, {sizes.outputs}};
  return family_of(config)->input_major && part_is_in_layer(part)
             ? (tensor_shape){2, {sizes.inputs, sizes.outputs}}
             : (tensor_shape){2, {sizes.outputs, sizes.inputs}};
}

static bool has_part(const model_config *config, int64_t index, model_part part) {
  if (index == 0) return part < PART_ATTENTION_NORM;
  return index <= config->layers ? part_is_in_layer(part) : part > PART_DOWN;
}

void block_describe(const model_config *config, int64_t index, block_tensors *result) {
  result->count = 0;
  for (tensor_role role = 0; role < ROLE_COUNT; role++) {
    for (model_part part = 0; part < PART_COUNT; part++) {
      if (!has_part(config, index, part)) continue;
      tensor_shape shape = shape_of(config, index, part, role);
      if (!shape.rank) continue;
      bool is_tie = part == PART_HEAD && config->tied;
      model_part owner = is_tie ? PART_TOKENS : part;
      result->tensors[result->count++] = (block_tensor){
          .name = block_tensor_name(config, index, owner, role),
          .shape = shape,
          .elements = shape.sizes[0] * (shape.rank == 2 ? shape.sizes[1] : 1),
          .part = part,
          .role = role,
          .trainable = config->lora.rank ? role >= ROLE_A
                                         : !is_frozen(config, is_tie ? 0 : index, owner, role)};
    }
  }
}

void block_add_tensor(layout *tensors, const block_tensor *tensor) {
  if (layout_find(tensors, tensor->name.text)) return;
  status error;
  bool added = layout_add(tensors, tensor->name.text, tensor->shape, &error);
  assert(added && "model_check has bounded the sizes");
}

int64_t block_lowest_trainable(const model_config *config) {
  int64_t lowest = INT64_MAX;
  for (int64_t index = 0; index < block_count(config) && lowest == INT64_MAX; index++) {
    block_tensors found;
    block_describe(config, index, &found);
    for (const block_tensor *each = found.tensors; each < found.tensors + found.count; each++) {
      int64_t place = block_place(index, each->part);
      if (each->trainable && place < lowest) lowest = place;
    }
  }
  return lowest;
}
