#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "services/base/keys.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/worker/models/folder.h"
#include "services/worker/models/folder_config.h"

enum { MAX_BYTE_TOKENIZER_BYTES = 1 << 16 };

// A byte-level BPE spells each byte as one character: itself if it is visible in Latin-1, and
// otherwise the next unused one from U+0100 on.
static json_t *byte_vocabulary(void) {
  json_t *vocabulary = json_object();
  int unused = 256;
  for (int byte = 0; byte < 256; byte++) {
    bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    int point = visible ? byte : unused++;
    const char ascii[] = {(char)point, 0};
    const char pair[] = {(char)(0xc0 | point >> 6), (char)(0x80 | (point & 0x3f)), 0};
    json_object_set_new(vocabulary, point < 0x80 ? ascii : pair, json_integer(byte));
  }
  return vocabulary;
}

static json_t *byte_level(void) {
  return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", false,
                   "trim_offsets", false, "use_regex", false);
}

bool folder_write_tokenizer(const char *folder, const model_config *config, status *error) {
  json_t *tokenizer =
      json_pack("{s:s, s:[], s:o, s:o, s:{s:s, s:o, s:[]}}", "version", "1.0", "added_tokens",
                "pre_tokenizer", byte_level(), "decoder", byte_level(), "model", "type", "BPE",
                "vocab", byte_vocabulary(), "merges");
  if (!safetensors_save_json(folder, "tokenizer.json", tokenizer, error)) return false;
  // GPT-2's own tokenizer class would add an end-of-text token, and the model would add
  // token_type_ids to its embeddings.
  json_t *settings =
      json_pack("{s:s, s:I, s:b, s:[ss]}", "tokenizer_class", "PreTrainedTokenizerFast",
                "model_max_length", (json_int_t)config->context, "clean_up_tokenization_spaces",
                false, "model_input_names", "input_ids", "attention_mask");
  return safetensors_save_json(folder, "tokenizer_config.json", settings, error);
}

bool folder_name_tokenizer(const char *folder, const model_config *config, status *error) {
  static const char file[] = "tokenizer_config.json";
  if (config->type != MODEL_GPT2) return true;
  json_t *settings = safetensors_folder_has(folder, file)
                         ? safetensors_load_json(folder, file, error)
                         : json_object();
  if (!settings) return false;
  if (keys_lookup(settings, "tokenizer_class")) {
    json_decref(settings);
    return true;
  }
  json_object_set_new(settings, "tokenizer_class", json_string("GPT2Tokenizer"));
  return safetensors_save_json(folder, file, settings, error);
}

static bool has_text(const json_t *object, const char *name, const char *text) {
  const char *value = json_string_value(keys_lookup(object, name));
  return value && !strcmp(value, text);
}

// Whether its ids are a text's bytes, with nothing added or changed.
static bool takes_bytes(const json_t *tokenizer) {
  json_t *bytes = byte_vocabulary();
  bool same_vocabulary = json_equal(bytes, keys_lookup(tokenizer, "model.vocab"));
  json_decref(bytes);
  return same_vocabulary && has_text(tokenizer, "model.type", "BPE") &&
         !json_array_size(keys_lookup(tokenizer, "added_tokens")) &&
         !json_object_size(keys_lookup(tokenizer, "post_processor.special_tokens")) &&
         !keys_lookup(tokenizer, "normalizer") &&
         has_text(tokenizer, "pre_tokenizer.type", "ByteLevel") &&
         json_is_false(keys_lookup(tokenizer, "pre_tokenizer.add_prefix_space"));
}

// A real one's file takes long to parse.
static bool is_large(const char *folder, const char *name) {
  char *path = memory_format("%s/%s", folder, name);
  struct stat info;
  bool large = stat(path, &info) == 0 && info.st_size > MAX_BYTE_TOKENIZER_BYTES;
  free(path);
  return large;
}

bool folder_has_tokenizer(const char *folder) {
  if (is_large(folder, "tokenizer.json")) return true;
  if (safetensors_folder_has(folder, "tokenizer.json")) {
    json_t *tokenizer = safetensors_load_json(folder, "tokenizer.json", &(status){0});
    bool is_own = !takes_bytes(tokenizer);
    json_decref(tokenizer);
    return is_own;
  }
  static const char *const others[] = {"vocab.json", "vocab.txt", "merges.txt", "tokenizer.model",
                                       "spiece.model"};
  for (size_t i = 0; i < ARRAY_LENGTH(others); i++) {
    if (safetensors_folder_has(folder, others[i])) return true;
  }
  return false;
}
