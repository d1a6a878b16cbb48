#include "services/cli/export_job.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/commits.h"
#include "services/worker/models/folder_config.h"

#define POSITION_TABLE "transformer.wpe.weight"

static const char *name_of(const json_t *identity) {
  return json_string_value(json_object_get(identity, "name"));
}

json_t *export_job_identity(const export_set *set, const char *name) {
  json_t *found = NULL;
  for (size_t i = 0; !found && i < set->count; i++) {
    ProtobufCBinaryData bytes = set->components[i]->definition->metadata;
    json_t *origin = json_loadb((const char *)bytes.data, bytes.len, 0, NULL);
    json_t *identity = json_object_get(origin, "job");
    if (name_of(identity) && !strcmp(name_of(identity), name)) found = json_incref(identity);
    json_decref(origin);
  }
  return found;
}

static int64_t integer_of(const json_t *identity, const char *name) {
  return json_integer_value(json_object_get(identity, name));
}

static bool add_components(export_set *set, const json_t *identity, const model_config *config,
                           status *error) {
  int64_t stages = integer_of(identity, "pipeline.stages");
  if (!model_check(config, stages, error)) return false;
  model_partition partition;
  model_partition_create(config, (int)stages, &partition);
  bool ok = true;
  for (size_t i = 0; ok && i < partition.count; i++) {
    char *name = memory_format("%s/%s", name_of(identity), partition.components[i].name);
    ok = export_set_add(set, name, error);
    free(name);
  }
  model_partition_clear(&partition);
  return ok || status_wrap(error, "%s does not have all of the job", set->source->where);
}

// A run that was killed may have left a commit on only some of its components.
static bool rewind_to_complete(export_set *set, status *error) {
  int64_t step = survey_newest_complete(&(survey){set->components, set->count});
  if (step < 0) return status_fail(error, STATUS_CONFLICT, "the job's components share no commit");
  for (size_t i = 0; i < set->count; i++) {
    PbComponent *each = set->components[i];
    if (each->version == (uint64_t)step) continue;
    PbRewindRequest message = PB_REWIND_REQUEST__INIT;
    message.component = each->name;
    message.label_case = PB_REWIND_REQUEST__LABEL_TAG;
    message.tag = (uint64_t)step;
    client_request request = {&message};
    if (!client_call(set->source->client, &request, (void *)&set->components[i], error)) {
      set->components[i] = each;
      return false;
    }
    rpc_free(each);
  }
  return true;
}

bool export_job_gather(export_set *set, const json_t *identity, model_config *config,
                       status *error) {
  *config = (model_config){
      .layers = integer_of(identity, "model.layers"),
      .width = integer_of(identity, "model.width"),
      .heads = integer_of(identity, "model.heads"),
      .context = integer_of(identity, "model.context"),
      .vocabulary = integer_of(identity, "model.vocabulary"),
      .hidden = integer_of(identity, "model.hidden"),
      .norm_epsilon = json_number_value(json_object_get(identity, "model.norm_epsilon")),
      .tied = json_is_true(json_object_get(identity, "model.tied")),
  };
  export_set_clear(set);
  if (!add_components(set, identity, config, error)) return false;
  // A job may train on shorter sequences than its model takes.
  const layout_tensor *positions = layout_find(&set->tensors, POSITION_TABLE);
  if (positions) config->context = positions->shape.sizes[0];
  return !set->source->own || rewind_to_complete(set, error);
}

bool export_job_describe(const char *folder, const model_config *config, dtype type,
                         status *error) {
  static const char *const torch_names[] = {
      [DTYPE_FP32] = "float32", [DTYPE_BF16] = "bfloat16", [DTYPE_FP16] = "float16"};
  if (!folder_write_tokenizer(folder, config, error) ||
      !folder_write_config(folder, config, error)) {
    return false;
  }
  json_t *file = safetensors_load_json(folder, "config.json", error);
  if (!file) return false;
  json_object_set_new(file, "dtype", json_string(torch_names[type]));
  return safetensors_save_json(folder, "config.json", file, error);
}
