// Tokenized examples, end to end. docs/data.md has the format.
#ifndef SERVICES_WORKER_DATA_TOKEN_FILE_H
#define SERVICES_WORKER_DATA_TOKEN_FILE_H

#include <jansson.h>
#include <stdint.h>

#include "services/base/buffer.h"

// A word is a token's id and two flags. An example whose first word has TOKEN_NO_LOSS is a
// conversation, whose parts mean nothing alone. The others are documents.
#define TOKEN_FIRST ((uint32_t)1 << 31)    // of its example
#define TOKEN_NO_LOSS ((uint32_t)1 << 30)  // it is not a target
#define TOKEN_ID (TOKEN_NO_LOSS - 1)

typedef struct token_file {
  const uint32_t *words;
  const int64_t *starts;  // [examples + 1]; the last is the number of words
  int64_t examples;
  const char *chat_template;  // the one that stood in for the model's own, or NULL
  uint64_t checksum;          // of all but the header
  json_t *notes;              // from prepare_tokens, or NULL: remarks on the records
  buffer *content, *index;
} token_file;

// What the tokens must be for.
typedef struct token_model {
  uint64_t fingerprint;  // of the tokenizer's files
  int64_t vocabulary;
} token_model;

// Whether the file begins as a token file does.
bool token_file_recognize(const buffer *content);

// Maps the file and checks every word. On failure there is nothing to close.
bool token_file_open(token_file *self, const char *path, const token_model *model, status *error);
void token_file_close(token_file *self);  // accepts {0}

static inline bool token_file_is_conversation(const token_file *self, int64_t example) {
  return self->words[self->starts[example]] & TOKEN_NO_LOSS;
}

// Asks the system to bring words into memory, and does not wait for them.
void token_file_read_ahead(const token_file *self, int64_t start, int64_t count);

// Puts up to `room` words in `words`, and their number in *count, which is 0 after the last.
typedef bool token_source(void *context, uint32_t *words, size_t room, size_t *count,
                          status *error);

typedef struct token_origin {
  uint64_t fingerprint;
  const char *chat_template;  // may be NULL, and may be set until the source has ended
} token_origin;

// The file appears whole or not at all. Only one process may write a path at a time.
bool token_file_write(const char *path, const token_origin *origin, token_source *source,
                      void *context, status *error);

#endif
