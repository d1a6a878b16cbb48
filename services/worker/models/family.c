#include "services/worker/models/family.h"

const char *const model_type_names[] = {"gpt2", "llama", "mistral", "qwen2", NULL};

static const model_family gpt2 = {
    .body = "transformer.",
    .layers = "h.",
    .parts = {[PART_TOKENS] = "wte",
              [PART_POSITIONS] = "wpe",
              [PART_ATTENTION_NORM] = "ln_1",
              [PART_QUERY] = "attn.c_attn",
              [PART_ATTENTION_OUT] = "attn.c_proj",
              [PART_FEED_NORM] = "ln_2",
              [PART_UP] = "mlp.c_fc",
              [PART_DOWN] = "mlp.c_proj",
              [PART_FINAL_NORM] = "ln_f",
              [PART_HEAD] = "lm_head"},
    .centers = true,
    .all_biased = true,
    .input_major = true,
    .adapted = {[PART_QUERY] = true},
};

static const model_family llama = {
    .body = "model.",
    .layers = "layers.",
    .parts = {[PART_TOKENS] = "embed_tokens",
              [PART_ATTENTION_NORM] = "input_layernorm",
              [PART_QUERY] = "self_attn.q_proj",
              [PART_KEY] = "self_attn.k_proj",
              [PART_VALUE] = "self_attn.v_proj",
              [PART_ATTENTION_OUT] = "self_attn.o_proj",
              [PART_FEED_NORM] = "post_attention_layernorm",
              [PART_GATE] = "mlp.gate_proj",
              [PART_UP] = "mlp.up_proj",
              [PART_DOWN] = "mlp.down_proj",
              [PART_FINAL_NORM] = "norm",
              [PART_HEAD] = "lm_head"},
    .adapted = {[PART_QUERY] = true, [PART_VALUE] = true},
};

const model_family *family_of(const model_config *config) {
  return config->type == MODEL_GPT2 ? &gpt2 : &llama;
}

part_sizes family_part_sizes(const model_config *config, model_part part) {
  const model_family *family = family_of(config);
  if (!family->parts[part]) return (part_sizes){0};
  int64_t width = config->width;
  int64_t queries = config->heads * model_head_width(config);
  int64_t keys = model_key_heads(config) * model_head_width(config);
  const part_sizes norm = {0, width, family->centers};
  const part_sizes sizes[PART_COUNT] = {
      [PART_TOKENS] = {width, config->vocabulary},
      [PART_POSITIONS] = {width, config->context},
      [PART_ATTENTION_NORM] = norm,
      [PART_QUERY] = {width, family->parts[PART_KEY] ? queries : queries + 2 * keys,
                      config->qkv_bias},
      [PART_KEY] = {width, keys, config->qkv_bias},
      [PART_VALUE] = {width, keys, config->qkv_bias},
      [PART_ATTENTION_OUT] = {queries, width, config->output_bias},
      [PART_FEED_NORM] = norm,
      [PART_GATE] = {width, config->hidden, config->feed_bias},
      [PART_UP] = {width, config->hidden, config->feed_bias},
      [PART_DOWN] = {config->hidden, width, config->feed_bias},
      [PART_FINAL_NORM] = norm,
      [PART_HEAD] = {width, config->vocabulary}};
  part_sizes found = sizes[part];
  found.biased |= family->all_biased && part_is_in_layer(part);
  return found;
}
