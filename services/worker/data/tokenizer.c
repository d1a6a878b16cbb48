#include "services/worker/data/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/data/helper.h"

struct tokenizer {
  helper *python;  // NULL for bytes
  json_t *traits;
  json_t *decoded;
  char byte;
};

tokenizer *tokenizer_open(const char *folder, const char *model, status *error) {
  tokenizer *self = memory_new(tokenizer, 1);
  if (!folder) return self;
  self->python = helper_start(error);
  if (self->python) {
    json_t *request = json_pack("{ssssss}", "call", "load", "folder", folder, "model", model);
    self->traits = helper_call(self->python, request, error);
  }
  if (self->traits) return self;
  tokenizer_close(self);
  return NULL;
}

void tokenizer_close(tokenizer *self) {
  if (!self) return;
  helper_stop(self->python);
  json_decref(self->traits);
  json_decref(self->decoded);
  free(self);
}

bool tokenizer_has_template(const tokenizer *self) {
  return json_is_true(json_object_get(self->traits, "has_template"));
}

static bool ask_for_tokens(tokenizer *self, json_t *request, token_list *prompt, status *error) {
  json_t *answer = helper_call(self->python, request, error);
  if (!answer) return false;
  const json_t *tokens = json_object_get(answer, "tokens");
  prompt->count = json_array_size(tokens);
  prompt->tokens = memory_new(int32_t, prompt->count);
  for (size_t i = 0; i < prompt->count; i++) {
    prompt->tokens[i] = (int32_t)json_integer_value(json_array_get(tokens, i));
  }
  json_decref(answer);
  return true;
}

bool tokenizer_encode(tokenizer *self, const char *text, token_list *prompt, status *error) {
  if (self->python) {
    return ask_for_tokens(self, json_pack("{ssss}", "call", "encode", "text", text), prompt, error);
  }
  prompt->count = strlen(text);
  prompt->tokens = memory_new(int32_t, prompt->count);
  for (size_t i = 0; i < prompt->count; i++) prompt->tokens[i] = (uint8_t)text[i];
  return true;
}

bool tokenizer_check_chat(const tokenizer *self, status *error) {
  return self->python ||
         status_fail(error, STATUS_UNSUPPORTED, "a model whose tokens are bytes cannot chat");
}

bool tokenizer_encode_chat(tokenizer *self, const json_t *messages, token_list *prompt,
                           status *error) {
  if (!tokenizer_check_chat(self, error)) return false;
  json_t *request = json_pack("{sssO}", "call", "encode_chat", "messages", messages);
  return ask_for_tokens(self, request, prompt, error);
}

const char *tokenizer_decode(tokenizer *self, int32_t token, size_t *size, status *error) {
  if (!self->python) {
    self->byte = (char)token;
    *size = token <= UINT8_MAX;
    return &self->byte;
  }
  json_decref(self->decoded);
  self->decoded =
      helper_call(self->python, json_pack("{sssi}", "call", "decode", "token", token), error);
  const json_t *text = json_object_get(self->decoded, "text");
  *size = json_string_length(text);
  return json_string_value(text);
}

bool tokenizer_is_end(const tokenizer *self, int32_t token) {
  const json_t *ends = json_object_get(self->traits, "ends");
  for (size_t i = 0; i < json_array_size(ends); i++) {
    if (json_integer_value(json_array_get(ends, i)) == token) return true;
  }
  return false;
}
