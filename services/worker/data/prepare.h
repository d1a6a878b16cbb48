// From a file as the user has it to tokens, by way of the cache.
#ifndef SERVICES_WORKER_DATA_PREPARE_H
#define SERVICES_WORKER_DATA_PREPARE_H

#include "services/worker/data/token_file.h"

typedef enum prepare_format {
  PREPARE_AUTO,
  PREPARE_TEXT,
  PREPARE_JSON,
  PREPARE_CSV,
  PREPARE_BYTES
} prepare_format;
extern const char *const prepare_formats[];  // their names, and NULL

typedef struct prepare_options {
  prepare_format format;
  const char *encoding;
  const char *text, *messages, *prompt, *completion;  // columns; NULL for the usual ones
  bool control_tokens;                                // a message may spell special tokens

  const char *model_folder;  // with a tokenizer
  int64_t vocabulary;
} prepare_options;

// Opens a token file as it is. Any other file is tokenized, unless that was done before with the
// same content, tokenizer and options. Several processes may call it at once.
bool prepare_tokens(const char *path, const prepare_options *options, token_file *tokens,
                    status *error);

#endif
