#include "services/worker/models/folder_config.h"

#include <string.h>

#include "services/base/keys.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/worker/models/folder.h"

static const char *const dropout_names[] = {"attn_pdrop", "embd_pdrop", "resid_pdrop"};

typedef struct gpt2_settings {
  model_config model;
  int type, activation;
  double dropouts[ARRAY_LENGTH(dropout_names)];
  bool scaled, scaled_by_layer, cross_attention;
} gpt2_settings;

static const char *const types[] = {"gpt2", NULL};
static const char *const tanh_gelus[] = {"gelu_new",  "gelu_pytorch_tanh", "gelu_python_tanh",
                                         "gelu_fast", "gelu_accurate",     NULL};

// The keys that bear on what GPT2LMHeadModel computes, with GPT2Config's defaults.
#define FIELD(name) offsetof(gpt2_settings, name)
#define SIZES "[1, 16777216]"
static const key config_keys[] = {
    {"model_type", KEY_CHOICE, FIELD(type), .choices = types},
    {"n_layer", KEY_INTEGER, FIELD(model.layers), "12", .range = "[1, 65536]"},
    {"n_embd", KEY_INTEGER, FIELD(model.width), "768", .range = SIZES},
    {"n_head", KEY_INTEGER, FIELD(model.heads), "12", .range = SIZES},
    {"n_positions", KEY_INTEGER, FIELD(model.context), "1024", .range = SIZES},
    {"n_inner", KEY_INTEGER, FIELD(model.hidden), .range = SIZES},
    {"vocab_size", KEY_INTEGER, FIELD(model.vocabulary), "50257", .range = "[256, 16777216]"},
    {"layer_norm_epsilon", KEY_NUMBER, FIELD(model.norm_epsilon), "1e-5", .range = "(0, inf)"},
    {"tie_word_embeddings", KEY_FLAG, FIELD(model.tied), "true"},
    {"activation_function", KEY_CHOICE, FIELD(activation), "gelu_new", .choices = tanh_gelus},
    {"attn_pdrop", KEY_NUMBER, FIELD(dropouts[0]), "0.1"},
    {"embd_pdrop", KEY_NUMBER, FIELD(dropouts[1]), "0.1"},
    {"resid_pdrop", KEY_NUMBER, FIELD(dropouts[2]), "0.1"},
    {"scale_attn_weights", KEY_FLAG, FIELD(scaled), "true"},
    {"scale_attn_by_inverse_layer_idx", KEY_FLAG, FIELD(scaled_by_layer), "false"},
    {"add_cross_attention", KEY_FLAG, FIELD(cross_attention), "false"},
    {0},
};

// GPT2Config also takes these common names, and lets them win.
static const char *const aliases[][2] = {{"n_layer", "num_hidden_layers"},
                                         {"n_embd", "hidden_size"},
                                         {"n_head", "num_attention_heads"},
                                         {"n_positions", "max_position_embeddings"}};

static bool read_settings(const json_t *file, gpt2_settings *settings, status *error) {
  json_t *known = json_object();
  for (const key *entry = config_keys; entry->name; entry++) {
    json_t *value = keys_lookup(file, entry->name);
    if (value) json_object_set(known, entry->name, value);
  }
  for (size_t i = 0; i < ARRAY_LENGTH(aliases); i++) {
    json_t *value = keys_lookup(file, aliases[i][1]);
    if (value) json_object_set(known, aliases[i][0], value);
  }
  bool ok = keys_read(config_keys, known, "", settings, error);
  json_decref(known);
  if (settings->model.hidden < 0) settings->model.hidden = 4 * settings->model.width;
  return ok;
}

static bool check_settings(const gpt2_settings *settings, status *error) {
  if (settings->type < 0) {
    return status_fail(error, STATUS_INVALID, "model_type is missing; it must be gpt2");
  }
  const char *unsupported = NULL;
  if (!settings->scaled) unsupported = "scale_attn_weights is false";
  if (settings->scaled_by_layer) unsupported = "scale_attn_by_inverse_layer_idx is true";
  if (settings->cross_attention) unsupported = "add_cross_attention is true";
  if (unsupported) {
    return status_fail(error, STATUS_INVALID, "%s, which the native GPT-2 does not compute",
                       unsupported);
  }
  for (size_t i = 0; i < ARRAY_LENGTH(dropout_names); i++) {
    if (settings->dropouts[i] == 0) continue;
    return status_fail(error, STATUS_INVALID,
                       "%s is %g, and the native GPT-2 has no dropout: set attn_pdrop, embd_pdrop "
                       "and resid_pdrop to 0 in config.json",
                       dropout_names[i], settings->dropouts[i]);
  }
  return model_check(&settings->model, 1, error);
}

bool folder_read_config(const char *folder, model_config *config, status *error) {
  json_t *file = safetensors_load_json(folder, "config.json", error);
  if (!file) return false;
  gpt2_settings settings = {0};
  bool ok = read_settings(file, &settings, error) && check_settings(&settings, error);
  json_decref(file);
  if (!ok) return status_wrap(error, "'%s/config.json'", folder);
  *config = settings.model;
  return folder_check_tokenizer(folder, error);
}

bool folder_write_config(const char *folder, const model_config *config, status *error) {
  // Bytes have no special tokens, and the default ids for them lie outside the vocabulary.
  json_t *file = json_pack("{s:[s], s:s, s:s, s:s, s:n, s:n}", "architectures", "GPT2LMHeadModel",
                           "model_type", "gpt2", "dtype", "float32", "activation_function",
                           "gelu_new", "bos_token_id", "eos_token_id");
  for (const key *entry = config_keys; entry->name; entry++) {
    if (entry->type != KEY_INTEGER) continue;
    const int64_t *size = (const void *)((const char *)config + entry->offset - FIELD(model));
    json_object_set_new(file, entry->name, json_integer(*size));
  }
  json_object_set_new(file, "layer_norm_epsilon", json_real(config->norm_epsilon));
  json_object_set_new(file, "tie_word_embeddings", json_boolean(config->tied));
  for (size_t i = 0; i < ARRAY_LENGTH(dropout_names); i++) {
    json_object_set_new(file, dropout_names[i], json_real(0));
  }
  // A pipeline's default of 256 new tokens would run past a short context and fail.
  json_int_t new_tokens = MINIMUM((config->context + 1) / 2, 256);
  return safetensors_save_json(folder, "config.json", file, error) &&
         safetensors_save_json(folder, "generation_config.json",
                               json_pack("{s:I}", "max_new_tokens", new_tokens), error);
}
