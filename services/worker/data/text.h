// A text file as sequences of byte tokens. The last tenth is held out.
// Micro-batches are a pure function of the seed and their number, so there is no position to save.
#ifndef SERVICES_WORKER_DATA_TEXT_H
#define SERVICES_WORKER_DATA_TEXT_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/buffer.h"
#include "services/base/status.h"

typedef struct text text;

typedef struct text_options {
  const char *path;
  int64_t sequences, length;  // of a micro-batch
  uint64_t seed;
  buffer *content;  // if not NULL, it is retained and stands for the file
} text_options;

// Refuses a file that is missing, or too short for one sequence in each part.
text *text_open(const text_options *options, status *error);
void text_close(text *self);  // accepts NULL

uint64_t text_checksum(const text *self);

// Each of these fills `tokens` and `targets` [sequences, length]; either may be NULL.
void text_training_batch(const text *self, int64_t number, int32_t *tokens, int32_t *targets);

// The held-out text fills this many micro-batches, at least 1.
int64_t text_held_out_batches(const text *self);

// Returns the number of real targets; those past the text's end are -1, and their tokens 0.
int64_t text_held_out_batch(const text *self, int64_t number, int32_t *tokens, int32_t *targets);

#endif
