#include "services/worker/models/folder_config.h"

#include <math.h>
#include <string.h>

#include "services/base/keys.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/worker/models/adapter.h"
#include "services/worker/models/folder.h"

typedef struct settings {
  model_config model;
  int choice;  // of a key whose choices all mean the same
  double dropouts[3];
  bool attention_bias, feed_bias, uses_window;
  json_t *layer_types;
} settings;

#define FIELD(name) offsetof(settings, name)
#define SIZES "[1, 16777216]"
#define VOCABULARIES "[256, 16777216]"
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

// The keys that bear on what `transformers` computes, with its defaults.
static const key gpt2_keys[] = {
    {"n_layer", KEY_INTEGER, FIELD(model.layers), "12", .range = SIZES},
    {"n_embd", KEY_INTEGER, FIELD(model.width), "768", .range = SIZES},
    {"n_head", KEY_INTEGER, FIELD(model.heads), "12", .range = SIZES},
    {"n_positions", KEY_INTEGER, FIELD(model.context), "1024", .range = SIZES},
    {"n_inner", KEY_INTEGER, FIELD(model.hidden), .range = SIZES},
    {"vocab_size", KEY_INTEGER, FIELD(model.vocabulary), "50257", .range = VOCABULARIES},
    {"layer_norm_epsilon", KEY_NUMBER, FIELD(model.norm_epsilon), "1e-5", .range = "(0, inf)"},
    {"tie_word_embeddings", KEY_FLAG, FIELD(model.tied), "true"},
    {"activation_function", KEY_CHOICE, FIELD(choice), "gelu_new",
     .choices = CHOICES("gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast",
                        "gelu_accurate")},
    {"attn_pdrop", KEY_NUMBER, FIELD(dropouts[0]), "0.1"},
    {"embd_pdrop", KEY_NUMBER, FIELD(dropouts[1]), "0.1"},
    {"resid_pdrop", KEY_NUMBER, FIELD(dropouts[2]), "0.1"},
    {0},
};

// GPT2Config also takes these common names, and lets them win.
static const char *const gpt2_aliases[][2] = {{"n_layer", "num_hidden_layers"},
                                              {"n_embd", "hidden_size"},
                                              {"n_head", "num_attention_heads"},
                                              {"n_positions", "max_position_embeddings"}};

static const key llama_keys[] = {
    {"num_hidden_layers", KEY_INTEGER, FIELD(model.layers), "32", .range = SIZES},
    {"hidden_size", KEY_INTEGER, FIELD(model.width), "4096", .range = SIZES},
    {"num_attention_heads", KEY_INTEGER, FIELD(model.heads), "32", .range = SIZES},
    {"num_key_value_heads", KEY_INTEGER, FIELD(model.key_heads), "0", .range = SIZES},
    {"head_dim", KEY_INTEGER, FIELD(model.head_width), "0", .range = SIZES},
    {"max_position_embeddings", KEY_INTEGER, FIELD(model.context), "2048", .range = SIZES},
    {"intermediate_size", KEY_INTEGER, FIELD(model.hidden), "11008", .range = SIZES},
    {"vocab_size", KEY_INTEGER, FIELD(model.vocabulary), "32000", .range = VOCABULARIES},
    {"rms_norm_eps", KEY_NUMBER, FIELD(model.norm_epsilon), "1e-6", .range = "(0, inf)"},
    {"tie_word_embeddings", KEY_FLAG, FIELD(model.tied), "false"},
    {"hidden_act", KEY_CHOICE, FIELD(choice), "silu", .choices = CHOICES("silu", "swish")},
    {"attention_dropout", KEY_NUMBER, FIELD(dropouts[0]), "0"},
    {"attention_bias", KEY_FLAG, FIELD(attention_bias), "false"},
    {"mlp_bias", KEY_FLAG, FIELD(feed_bias), "false"},
    {"sliding_window", KEY_INTEGER, FIELD(model.window), "0", .range = "[1, inf)"},
    {"use_sliding_window", KEY_FLAG, FIELD(uses_window), "false"},
    {"max_window_layers", KEY_INTEGER, FIELD(model.first_windowed_layer), "28", "[0, inf)"},
    {"layer_types", KEY_TREE, FIELD(layer_types)},
    {0},
};

typedef struct type_traits {
  const char *architecture;
  const key *keys;
  const char *defaults;  // where they differ from the keys' own; null in a file overrides them
} type_traits;

static const type_traits traits[] = {
    [MODEL_GPT2] = {"GPT2LMHeadModel", gpt2_keys, "{}"},
    [MODEL_LLAMA] = {"LlamaForCausalLM", llama_keys, "{}"},
    [MODEL_MISTRAL] = {"MistralForCausalLM", llama_keys,
                       "{\"intermediate_size\": 14336, \"num_key_value_heads\": 8, "
                       "\"max_position_embeddings\": 131072, \"sliding_window\": 4096}"},
    [MODEL_QWEN2] = {"Qwen2ForCausalLM", llama_keys,
                     "{\"vocab_size\": 151936, \"intermediate_size\": 22016, "
                     "\"num_key_value_heads\": 32, \"max_position_embeddings\": 32768, "
                     "\"sliding_window\": 4096}"},
};

// Keys that may be absent, or else must have this value.
static const char *const fixed_keys[][2] = {
    {"scale_attn_weights", "true"},   {"scale_attn_by_inverse_layer_idx", "false"},
    {"add_cross_attention", "false"}, {"is_causal", "true"},
    {"rope_interleaved", "false"},    {"quantization_config", "null"}};

static bool check_fixed_keys(const json_t *file, status *error) {
  for (size_t i = 0; i < ARRAY_LENGTH(fixed_keys); i++) {
    const json_t *value = keys_lookup(file, fixed_keys[i][0]);
    const char *text = json_is_true(value) ? "true" : json_is_false(value) ? "false" : "set";
    if (!value || !strcmp(text, fixed_keys[i][1])) continue;
    return status_fail(error, STATUS_INVALID, "%s is %s, which the native model does not compute",
                       fixed_keys[i][0], text);
  }
  return true;
}

typedef enum rotary_type { ROTARY_DEFAULT, ROTARY_LINEAR, ROTARY_LLAMA3 } rotary_type;

typedef struct rotary_settings {
  model_rotary rotary;
  rotary_type type;
  double share;
} rotary_settings;

#define ROTARY(name) offsetof(rotary_settings, name)
static const key rotary_keys[] = {
    {"rope_type", KEY_CHOICE, ROTARY(type), "default",
     .choices = CHOICES("default", "linear", "llama3")},
    {"rope_theta", KEY_NUMBER, ROTARY(rotary.base), "10000", .range = "(0, inf)"},
    {"partial_rotary_factor", KEY_NUMBER, ROTARY(share), "1", .range = "[1, 1]"},
    {"factor", KEY_NUMBER, ROTARY(rotary.factor), .range = "(0, inf)"},
    {"low_freq_factor", KEY_NUMBER, ROTARY(rotary.low_turns), .range = "(0, inf)"},
    {"high_freq_factor", KEY_NUMBER, ROTARY(rotary.high_turns), .range = "(0, inf)"},
    {"original_max_position_embeddings", KEY_NUMBER, ROTARY(rotary.original_context),
     .range = "[1, inf)"},
    {0},
};

static void copy_key(json_t *to, const char *name, const json_t *from, const char *from_name) {
  json_t *value = keys_lookup(from, from_name);
  if (value) json_object_set(to, name, value);
}

// transformers 4 has rope_theta beside rope_scaling, and 5 has all in rope_parameters.
static bool read_rotary(const json_t *file, model_config *config, status *error) {
  json_t *nested = keys_lookup(file, "rope_scaling");
  if (!json_object_size(nested)) nested = keys_lookup(file, "rope_parameters");
  json_t *all = json_pack("{s:I}", "original_max_position_embeddings", (json_int_t)config->context);
  copy_key(all, "rope_theta", file, "rope_theta");
  copy_key(all, "partial_rotary_factor", file, "partial_rotary_factor");
  copy_key(all, "rope_type", nested, "type");
  json_object_update(all, nested);
  copy_key(all, "original_max_position_embeddings", file, "original_max_position_embeddings");
  rotary_settings read;
  bool ok = keys_read_known(rotary_keys, all, &read, error);
  json_decref(all);
  if (!ok) return false;
  if (keys_lookup(nested, "full_attention") || keys_lookup(nested, "sliding_attention")) {
    return status_fail(error, STATUS_INVALID, "rope_parameters must be the same for all layers");
  }
  config->rotary = read.type == ROTARY_LLAMA3 ? read.rotary : (model_rotary){read.rotary.base};
  if (read.type == ROTARY_LINEAR) config->rotary.factor = read.rotary.factor;
  if (isnan(config->rotary.factor)) {
    return status_fail(error, STATUS_INVALID, "this rope_type needs a factor");
  }
  return read.type != ROTARY_LLAMA3 || read.rotary.low_turns < read.rotary.high_turns ||
         status_fail(error, STATUS_INVALID,
                     "rope_type llama3 needs a low_freq_factor below its high_freq_factor");
}

static bool is_layer_type(const json_t *types, size_t layer, const char *type) {
  const char *text = json_string_value(json_array_get(types, layer));
  return text && !strcmp(text, type);
}

static bool settle_window(settings *read, status *error) {
  model_config *config = &read->model;
  if (config->type == MODEL_LLAMA || (config->type == MODEL_QWEN2 && !read->uses_window)) {
    config->window = 0;
  }
  if (config->type != MODEL_QWEN2) config->first_windowed_layer = 0;
  if (!read->layer_types) return true;
  size_t layer = 0;
  while (is_layer_type(read->layer_types, layer, "full_attention")) layer++;
  config->first_windowed_layer = (int64_t)layer;
  while (config->window && is_layer_type(read->layer_types, layer, "sliding_attention")) layer++;
  return layer == (size_t)config->layers ||
         status_fail(error, STATUS_INVALID,
                     "layer_types must give every layer full_attention, or from some layer on "
                     "sliding_attention with a sliding_window");
}

static bool settle_llama(const json_t *file, settings *read, status *error) {
  model_config *config = &read->model;
  config->output_bias = config->type == MODEL_LLAMA && read->attention_bias;
  config->feed_bias = config->type == MODEL_LLAMA && read->feed_bias;
  config->qkv_bias = config->output_bias || config->type == MODEL_QWEN2;
  const json_t *padding = keys_lookup(file, "pad_token_id");
  config->has_padding = json_is_integer(padding);
  config->padding_token = json_integer_value(padding);
  if (config->padding_token < 0) config->padding_token += config->vocabulary;
  return read_rotary(file, config, error) && settle_window(read, error);
}

static bool read_settings(json_t *file, settings *read, status *error) {
  const key type_key[] = {
      {"model_type", KEY_CHOICE, FIELD(model.type), .choices = model_type_names}, {0}};
  if (!keys_lookup(file, type_key->name)) {
    return status_fail(error, STATUS_INVALID, "model_type is missing");
  }
  if (!keys_read_known(type_key, file, read, error) || !check_fixed_keys(file, error)) return false;
  model_config *config = &read->model;
  json_object_update_missing_new(file, json_loads(traits[config->type].defaults, 0, NULL));
  for (size_t i = 0; config->type == MODEL_GPT2 && i < ARRAY_LENGTH(gpt2_aliases); i++) {
    copy_key(file, gpt2_aliases[i][0], file, gpt2_aliases[i][1]);
  }
  if (!keys_read_known(traits[config->type].keys, file, read, error)) return false;
  if (config->hidden < 0) config->hidden = 4 * config->width;
  config->dropout = fmax(read->dropouts[0], fmax(read->dropouts[1], read->dropouts[2]));
  return config->type == MODEL_GPT2 || settle_llama(file, read, error);
}

bool folder_read_config(const char *folder, model_config *config, status *error) {
  if (adapter_is_in(folder)) {
    return status_fail(
        error, STATUS_INVALID,
        "'%s' is an adapter, and not a whole model: merge it first, with `weighpoint "
        "export RUN OUT --merge`",
        folder);
  }
  json_t *file = safetensors_load_json(folder, "config.json", error);
  if (!file) return false;
  settings read = {.model.path = folder};
  bool ok = read_settings(file, &read, error) && model_check(&read.model, 1, error);
  json_decref(file);
  if (!ok) return status_wrap(error, "'%s/config.json'", folder);
  *config = read.model;
  return true;
}

static json_t *describe_new(const model_config *config) {
  // Bytes have no special tokens, and the default ids for them would be taken for such.
  json_t *file = json_pack("{s:s, s:n, s:n, s:b}", "model_type", model_type_names[config->type],
                           "bos_token_id", "eos_token_id", "tie_word_embeddings", config->tied);
  const settings written = {.model = *config};
  for (const key *entry = traits[config->type].keys; entry->name; entry++) {
    const void *field = (const char *)&written + entry->offset;
    if (entry->type == KEY_NUMBER) {
      json_object_set_new(file, entry->name, json_real(*(const double *)field));
    } else if (entry->type == KEY_INTEGER && *(const int64_t *)field) {
      json_object_set_new(file, entry->name, json_integer(*(const int64_t *)field));
    }
  }
  if (config->type == MODEL_GPT2) return file;
  json_object_update_missing_new(
      file, json_pack("{s:f, s:I, s:n}", "rope_theta", config->rotary.base, "num_key_value_heads",
                      (json_int_t)config->heads, "sliding_window"));
  return file;
}

json_t *folder_describe(const model_config *config, dtype type, status *error) {
  static const char *const torch_names[] = {
      [DTYPE_FP32] = "float32", [DTYPE_BF16] = "bfloat16", [DTYPE_FP16] = "float16"};
  json_t *file = config->path ? safetensors_load_json(config->path, "config.json", error)
                              : describe_new(config);
  if (!file) return NULL;
  json_object_update_new(
      file, json_pack("{s:[s], s:s, s:s}", "architectures", traits[config->type].architecture,
                      "dtype", torch_names[type], "torch_dtype", torch_names[type]));
  return file;
}
