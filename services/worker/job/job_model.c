#include "services/worker/job/job_model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/models/family.h"
#include "services/worker/models/folder.h"

#define FINGERPRINT "model.frozen_weights"

enum { BYTE_VOCABULARY = 256, MAX_MICRO_BATCH_TOKENS = 1 << 24 };

static void complete_new(model_config *config) {
  // A gate is a third matrix, so two thirds of the width cost the same.
  int64_t gated = (8 * config->width / 3 + 15) / 16 * 16;
  if (config->hidden < 0) config->hidden = config->type == MODEL_GPT2 ? 4 * config->width : gated;
  if (config->key_heads < 0) config->key_heads = config->heads;
  config->norm_epsilon = 1e-5;
  config->qkv_bias = config->type == MODEL_QWEN2;
  config->rotary.base = 10000;
}

// Takes the architecture from the folder, and keeps what is to be done with it.
static bool read_folder(const char *folder, model_config *config, status *error) {
  model_config given = *config;
  if (!folder_read_config(folder, config, error)) return false;
  config->key_heads = model_key_heads(config);
  config->hub_name = given.hub_name;
  config->hub_revision = given.hub_revision;
  config->chat_template = given.chat_template;
  config->frozen = given.frozen;
  config->lora = given.lora;
  config->cuts = given.cuts;
  return true;
}

static bool check_size(const job *self, const char *name, int64_t given, int64_t found,
                       status *error) {
  if (!job_has_key(self, name) || given == found) return true;
  return status_fail(error, STATUS_INVALID,
                     "%s is %" PRId64 ", but the model in '%s' has %" PRId64
                     "; leave the key out, or pass %s=null",
                     name, given, self->model_path, found, name);
}

static bool check_word(const job *self, const char *name, bool agrees, const char *given,
                       status *error) {
  return !job_has_key(self, name) || agrees ||
         status_fail(error, STATUS_INVALID, "%s is %s, unlike the model in '%s'", name, given,
                     self->model_path);
}

static bool adopt_folder(job *self, status *error) {
  model_config given = self->model;
  const model_config *found = &self->model;
  if (!read_folder(self->model_path, &self->model, error)) {
    return status_wrap(error, "model.path");
  }
  if (!job_has_key(self, "model.context")) self->length = found->context;
  return check_word(self, "model.type", given.type == found->type, model_type_names[given.type],
                    error) &&
         check_word(self, "model.tied", given.tied == found->tied, given.tied ? "true" : "false",
                    error) &&
         check_size(self, "model.layers", given.layers, found->layers, error) &&
         check_size(self, "model.width", given.width, found->width, error) &&
         check_size(self, "model.heads", given.heads, found->heads, error) &&
         check_size(self, "model.key_heads", given.key_heads, found->key_heads, error) &&
         check_size(self, "model.hidden", given.hidden, found->hidden, error) &&
         (self->length <= found->context ||
          check_size(self, "model.context", self->length, found->context, error));
}

// Names with commas between them stand for their list.
static void make_list(job *self, const char *section, const char *name, json_t **value) {
  if (!json_is_string(*value) || !strcmp(json_string_value(*value), "all-linear")) return;
  char *names = memory_string(json_string_value(*value));
  *value = json_array();
  for (char *rest = names, *each; (each = strsep(&rest, ","));)
    json_array_append_new(*value, json_string(each + strspn(each, " ")));
  free(names);
  if (json_object_set_new(json_object_get(self->document, section), name, *value)) abort();
}

static bool settle_tuning(job *self, status *error) {
  model_lora *lora = &self->model.lora;
  make_list(self, "model", "freeze", &self->model.frozen);
  make_list(self, "lora", "targets", &lora->targets);
  if (!lora->rank && (lora->targets || lora->merge || job_has_key(self, "lora.alpha"))) {
    return status_fail(error, STATUS_INVALID, "lora needs a rank, such as lora.rank=8");
  }
  return !lora->rank || self->model_path ||
         status_fail(error, STATUS_INVALID, "lora needs model.path, the model to adapt");
}

// Frozen weights are in no commit, so only this shows that a resumed job has the same.
static bool take_fingerprint(const model_config *config, uint64_t *fingerprint, status *error) {
  *fingerprint = 0;
  return !config->path || !(config->frozen || config->lora.rank) ||
         model_fingerprint(config, fingerprint, error);
}

bool job_settle_model(job *self, status *error) {
  model_config *model = &self->model;
  if (!settle_tuning(self, error)) return false;
  if (self->model_path) {
    if (!adopt_folder(self, error)) return false;
  } else {
    model->context = self->length;
    model->vocabulary = BYTE_VOCABULARY;
    complete_new(model);
  }
  model->seed = (uint64_t)self->seed;
  model->length = self->length;
  if (!job_has_key(self, "pipeline.stages")) {
    int64_t listed = (int64_t)json_array_size(model->cuts);
    self->stages = listed ? listed : MINIMUM(self->stages, model->layers);
  }
  if (self->length > MAX_MICRO_BATCH_TOKENS / self->micro_batch) {
    return status_fail(error, STATUS_INVALID,
                       "micro_batch times model.context may be at most %d tokens",
                       MAX_MICRO_BATCH_TOKENS);
  }
  return model_check(model, self->stages, error) &&
         take_fingerprint(model, &self->fingerprint, error);
}

static json_t *show_fingerprint(uint64_t fingerprint) {
  return fingerprint ? json_sprintf("fingerprint %016" PRIx64, fingerprint) : NULL;
}

void job_identify_model(const job *self, json_t *identity) {
  json_object_update_new(identity, json_pack("{s:I, s:f, s:o*}", "model.vocabulary",
                                             (json_int_t)self->model.vocabulary,
                                             "model.norm_epsilon", self->model.norm_epsilon,
                                             FINGERPRINT, show_fingerprint(self->fingerprint)));
}

static int64_t integer_of(const json_t *identity, const char *name) {
  return json_integer_value(json_object_get(identity, name));
}

static model_type type_of(const json_t *identity) {
  const char *name = json_string_value(json_object_get(identity, "model.type"));
  for (model_type type = 0; name && model_type_names[type]; type++) {
    if (!strcmp(name, model_type_names[type])) return type;
  }
  return MODEL_GPT2;
}

static bool check_fingerprint(const json_t *identity, const model_config *config, status *error) {
  uint64_t fingerprint;
  if (!take_fingerprint(config, &fingerprint, error)) return false;
  json_t *found = show_fingerprint(fingerprint);
  bool same = !found || json_equal(found, json_object_get(identity, FINGERPRINT));
  json_decref(found);
  return same ||
         status_fail(error, STATUS_CONFLICT,
                     "the weights in '%s' are not those that the job started from", config->path);
}

bool job_recall_model(const json_t *identity, const char *folder, model_config *config,
                      status *error) {
  *config = (model_config){
      .layers = integer_of(identity, "model.layers"),
      .width = integer_of(identity, "model.width"),
      .heads = integer_of(identity, "model.heads"),
      .context = integer_of(identity, "model.context"),
      .vocabulary = integer_of(identity, "model.vocabulary"),
      .hidden = integer_of(identity, "model.hidden"),
      .tied = json_is_true(json_object_get(identity, "model.tied")),
      .type = type_of(identity),
      .key_heads = integer_of(identity, "model.key_heads"),
      .chat_template = json_string_value(json_object_get(identity, "data.chat_template")),
      .frozen = json_object_get(identity, "model.freeze"),
      .lora = {.rank = integer_of(identity, "lora.rank"),
               .alpha = json_number_value(json_object_get(identity, "lora.alpha")),
               .targets = json_object_get(identity, "lora.targets")},
      .cuts = json_object_get(identity, "pipeline.layers")};
  config->hub_revision = json_string_value(json_object_get(identity, "model.revision"));
  if (config->hub_revision)
    config->hub_name = json_string_value(json_object_get(identity, "model.path"));
  complete_new(config);
  if (folder && !read_folder(folder, config, error)) return false;
  config->seed = (uint64_t)integer_of(identity, "seed");
  config->length = integer_of(identity, "model.context");
  return model_check(config, integer_of(identity, "pipeline.stages"), error) &&
         check_fingerprint(identity, config, error);
}
