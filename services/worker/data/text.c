#include "services/worker/data/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/base/random.h"

enum { HELD_OUT_SHARE = 10 };

struct text {
  buffer *content;
  int64_t training_bytes, held_out_bytes;
  int64_t sequences, length;
  uint64_t seed;
};

text *text_open(const text_options *options, status *error) {
  buffer *content =
      options->content ? buffer_retain(options->content) : files_map(options->path, error);
  if (!content) {
    status_add_context(error, "data.text");
    return NULL;
  }
  int64_t size = (int64_t)content->size;
  int64_t needed = HELD_OUT_SHARE * (options->length + 1);
  if (size < needed) {
    status_set(error, STATUS_INVALID,
               "data.text: '%s' is too short: it has %" PRId64 " bytes and needs %" PRId64
               ", so that its held-out tenth fills a context of %" PRId64,
               options->path, size, needed, options->length);
    buffer_release(content);
    return NULL;
  }
  text *self = memory_new(text, 1);
  *self = (text){.content = content,
                 .training_bytes = size - size / HELD_OUT_SHARE,
                 .held_out_bytes = size / HELD_OUT_SHARE,
                 .sequences = options->sequences,
                 .length = options->length,
                 .seed = options->seed};
  return self;
}

void text_close(text *self) {
  if (!self) return;
  buffer_release(self->content);
  free(self);
}

uint64_t text_checksum(const text *self) {
  return XXH3_64bits(self->content->data, self->content->size);
}

// Fills a row with `count` tokens from the byte at `start` on, and pads the rest.
static void fill_row(const text *self, int64_t row, int64_t start, int64_t count, int32_t *tokens,
                     int32_t *targets) {
  const uint8_t *bytes = self->content->data;
  for (int64_t i = 0; i < self->length; i++) {
    if (tokens) tokens[row * self->length + i] = i < count ? bytes[start + i] : 0;
    if (targets) targets[row * self->length + i] = i < count ? bytes[start + i + 1] : -1;
  }
}

void text_training_batch(const text *self, int64_t number, int32_t *tokens, int32_t *targets) {
  uint64_t starts = (uint64_t)(self->training_bytes - self->length);
  for (int64_t row = 0; row < self->sequences; row++) {
    uint64_t start = random_bits(self->seed, (uint64_t)(number * self->sequences + row)) % starts;
    fill_row(self, row, (int64_t)start, self->length, tokens, targets);
  }
}

// Every held-out byte but the first is a target once.
int64_t text_held_out_batches(const text *self) {
  int64_t batch_tokens = self->sequences * self->length;
  return (self->held_out_bytes - 1 + batch_tokens - 1) / batch_tokens;
}

int64_t text_held_out_batch(const text *self, int64_t number, int32_t *tokens, int32_t *targets) {
  int64_t total = 0;
  for (int64_t row = 0; row < self->sequences; row++) {
    int64_t offset = (number * self->sequences + row) * self->length;
    int64_t count = MAXIMUM(0, MINIMUM(self->length, self->held_out_bytes - 1 - offset));
    fill_row(self, row, self->training_bytes + offset, count, tokens, targets);
    total += count;
  }
  return total;
}
