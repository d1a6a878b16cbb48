// A model's tokenizer, for generating text.
#ifndef SERVICES_WORKER_DATA_TOKENIZER_H
#define SERVICES_WORKER_DATA_TOKENIZER_H

#include <jansson.h>
#include <stdint.h>

#include "services/base/status.h"

typedef struct tokenizer tokenizer;

typedef struct token_list {
  int32_t *tokens;  // for free()
  size_t count;
} token_list;

// `folder` has a tokenizer.json. With NULL, tokens are bytes, and Python is not needed.
// `model` has the config.json, which an adapter's folder lacks.
tokenizer *tokenizer_open(const char *folder, const char *model, status *error);
void tokenizer_close(tokenizer *self);  // accepts NULL

// Whether the model has a chat template of its own, and so expects messages.
bool tokenizer_has_template(const tokenizer *self);

// A text to be continued, after the tokens that the model's texts begin with.
bool tokenizer_encode(tokenizer *self, const char *text, token_list *prompt, status *error);

// Refuses a model that cannot take messages.
bool tokenizer_check_chat(const tokenizer *self, status *error);

// [{"role": "user", "content": "..."}, ...], up to where the answer begins, as in training data.
bool tokenizer_encode_chat(tokenizer *self, const json_t *messages, token_list *prompt,
                           status *error);

// The text that the next token after the latest prompt adds, valid until the next call. It is empty
// for a special token, and while a character is incomplete. NULL on failure.
const char *tokenizer_decode(tokenizer *self, int32_t token, size_t *size, status *error);

// Whether the token ends a text or an answer.
bool tokenizer_is_end(const tokenizer *self, int32_t token);

#endif
