// model_check. Its messages use a job's names for the settings.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "services/worker/models/block.h"

// Far above any real model, and low enough that no product of sizes overflows.
enum { MAX_LAYERS = 1 << 10, MAX_SIZE = 1 << 24 };

static bool check_size(const char *name, int64_t size, int64_t limit, status *error) {
  return (size >= 1 && size <= limit) ||
         status_fail(error, STATUS_INVALID, "model.%s must be from 1 to %" PRId64 ", not %" PRId64,
                     name, limit, size);
}

static bool check_multiple(const char *name, int64_t size, const char *part_name, int64_t part,
                           status *error) {
  return size % part == 0 ||
         status_fail(error, STATUS_INVALID,
                     "model.%s (%" PRId64 ") must be a multiple of model.%s (%" PRId64 ")", name,
                     size, part_name, part);
}

static bool check_heads(const model_config *config, status *error) {
  int64_t key_heads = model_key_heads(config);
  if ((!config->head_width &&
       !check_multiple("width", config->width, "heads", config->heads, error)) ||
      !check_size("head_width", model_head_width(config), MAX_SIZE / config->heads, error) ||
      !check_size("key_heads", key_heads, config->heads, error) ||
      !check_multiple("heads", config->heads, "key_heads", key_heads, error)) {
    return false;
  }
  const model_family *family = family_of(config);
  if (!family->parts[PART_KEY] && key_heads != config->heads) {
    return status_fail(error, STATUS_INVALID, "in %s, model.key_heads must equal model.heads",
                       model_type_names[config->type]);
  }
  return family->parts[PART_POSITIONS] || model_head_width(config) % 2 == 0 ||
         status_fail(error, STATUS_INVALID,
                     "rotary positions need heads of an even width, not %" PRId64,
                     model_head_width(config));
}

static bool check_sizes(const model_config *config, status *error) {
  if (!check_size("layers", config->layers, MAX_LAYERS, error) ||
      !check_size("width", config->width, MAX_SIZE, error) ||
      !check_size("heads", config->heads, MAX_SIZE, error) ||
      !check_size("context", config->context, MAX_SIZE, error) ||
      !check_size("vocabulary", config->vocabulary, MAX_SIZE, error) ||
      !check_size("hidden", config->hidden, MAX_SIZE, error) || !check_heads(config, error)) {
    return false;
  }
  if (!(config->norm_epsilon > 0 && isfinite(config->norm_epsilon))) {
    return status_fail(error, STATUS_INVALID, "the layer norms' epsilon must be positive, not %g",
                       config->norm_epsilon);
  }
  double weights = 0;
  for (model_part part = 0; part < PART_COUNT; part++) {
    part_sizes sizes = family_part_sizes(config, part);
    weights += (double)(sizes.inputs + config->lora.rank) *
               (double)(sizes.outputs + config->lora.rank) *
               (double)(part_is_in_layer(part) ? config->layers : 1);
  }
  return weights <= (double)LAYOUT_MAX_ELEMENTS / 2 ||
         status_fail(error, STATUS_INVALID, "a model of %.3g weights is too large", weights);
}

static bool check_stages(const model_config *config, int64_t stages, status *error) {
  if (stages < 1 || stages > PARTITION_MAX_STAGES) {
    return status_fail(error, STATUS_INVALID, "pipeline.stages must be from 1 to %d, not %" PRId64,
                       PARTITION_MAX_STAGES, stages);
  }
  if (stages > config->layers) {
    return status_fail(error, STATUS_INVALID,
                       "more stages than layers: pipeline.stages is %" PRId64
                       " and model.layers is %" PRId64,
                       stages, config->layers);
  }
  int64_t left = config->layers;
  for (size_t i = 0; i < json_array_size(config->cuts); i++) {
    int64_t layers = json_integer_value(json_array_get(config->cuts, i));
    left = layers >= 1 && layers <= left ? left - layers : -1;
  }
  return !config->cuts || (left == 0 && json_array_size(config->cuts) == (size_t)stages) ||
         status_fail(
             error, STATUS_INVALID,
             "pipeline.layers must list %" PRId64
             " whole numbers, one for each stage, that are at least 1 and add up to %" PRId64,
             stages, config->layers);
}

static bool is_list_of_text(const json_t *list) {
  for (size_t i = 0; i < json_array_size(list); i++) {
    if (!json_is_string(json_array_get(list, i))) return false;
  }
  return json_is_array(list);
}

// Whether a pattern of model.freeze, or else one of lora.targets, names anything that it can.
static bool names_any(const model_config *config, const char *text, bool is_target) {
  for (int64_t index = 0; index < block_count(config); index++) {
    block_tensors found;
    block_describe(config, index, &found);
    for (const block_tensor *each = found.tensors; each < found.tensors + found.count; each++) {
      if (is_target
              ? each->role == ROLE_A &&
                    block_is_targeted_by(text, block_module_name(config, index, each->part).text)
              : each->role < ROLE_A && block_is_frozen_by(text, each->name.text)) {
        return true;
      }
    }
  }
  return false;
}

static bool check_names(const model_config *config, const json_t *list, bool are_targets,
                        status *error) {
  for (size_t i = 0; i < json_array_size(list); i++) {
    const char *text = json_string_value(json_array_get(list, i));
    if (names_any(config, text, are_targets)) continue;
    return status_fail(error, STATUS_INVALID, "%s: '%s' names no %s, such as %s",
                       are_targets ? "lora.targets" : "model.freeze", text,
                       are_targets ? "linear module of a layer that is not frozen" : "tensor",
                       block_module_name(config, config->layers, PART_UP).text);
  }
  return true;
}

static bool check_tuning(const model_config *config, status *error) {
  const json_t *frozen = config->frozen;
  const json_t *targets = config->lora.targets;
  if (frozen && !is_list_of_text(frozen) &&
      !(json_is_integer(frozen) && json_integer_value(frozen) >= 0 &&
        json_integer_value(frozen) <= config->layers)) {
    return status_fail(error, STATUS_INVALID,
                       "model.freeze must be a number of layers from 0 to %" PRId64
                       ", or a list of names",
                       config->layers);
  }
  if (targets && !is_list_of_text(targets) &&
      !(json_is_string(targets) && !strcmp(json_string_value(targets), "all-linear"))) {
    return status_fail(error, STATUS_INVALID,
                       "lora.targets must be all-linear, or a list such as [q_proj, v_proj]");
  }
  return check_names(config, frozen, false, error) && check_names(config, targets, true, error) &&
         (block_lowest_trainable(config) < INT64_MAX ||
          status_fail(error, STATUS_INVALID,
                      "every tensor is frozen, so there is nothing to train"));
}

bool model_check(const model_config *config, int64_t stages, status *error) {
  return check_sizes(config, error) && check_stages(config, stages, error) &&
         check_tuning(config, error);
}
