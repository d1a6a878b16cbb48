#include "services/worker/data/text.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/random.h"

typedef struct text {
  dataset public;
  buffer *content, *validation;
  const uint8_t *held_out;
  int64_t training_bytes, held_out_bytes;
  uint64_t seed;
  bool has_records;  // by its name
} text;

// Every held-out byte but the first is a target once.
static int64_t fill_row(const dataset *public, module_mode mode, int64_t epoch, int64_t number,
                        dataset_arrays row) {
  (void)epoch;
  const text *self = (const text *)public;
  const uint8_t *bytes = self->held_out;
  int64_t start = number * public->length;
  int64_t count = MINIMUM(public->length, self->held_out_bytes - 1 - start);
  if (mode == MODULE_TRAIN) {
    uint64_t starts = (uint64_t)(self->training_bytes - public->length);
    bytes = self->content->data;
    start = (int64_t)(random_bits(self->seed, (uint64_t)number) % starts);
    count = public->length;
  }
  for (int64_t i = 0; i < count; i++) {
    row.tokens[i] = bytes[start + i];
    row.targets[i] = bytes[start + i + 1];
  }
  return MAXIMUM(count, 0);
}

static void describe(const dataset *public) {
  if (!((const text *)public)->has_records) return;
  log_line(
      "this model's tokens are bytes, so it learns the file as it is, with its quotes and "
      "field names; to fine-tune on the records, set model.path");
}

static bool is_named_for_records(const char *path) {
  return fnmatch("*.@(json|jsonl|csv|tsv)", path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static void destroy(dataset *public) {
  text *self = (text *)public;
  buffer_release(self->content);
  buffer_release(self->validation);
  free(self);
}

static bool check_bytes(const buffer *content, const char *path, int64_t needed, status *error) {
  if (token_file_recognize(content)) {
    return status_fail(error, STATUS_INVALID,
                       "'%s' is a token file, but this model's tokens are bytes; set model.path to "
                       "the model that it was made for",
                       path);
  }
  if ((int64_t)content->size >= needed) return true;
  return status_fail(error, STATUS_INVALID,
                     "'%s' is too short: it has %zu bytes and needs %" PRId64
                     ", so that what is trained on and what is held out each fill a context",
                     path, content->size, needed);
}

static bool open_content(text *self, const dataset_options *options, status *error) {
  self->content =
      options->content ? buffer_retain(options->content) : files_map(options->path, error);
  double share = options->validation ? 0 : options->held_out;
  double smaller = share > 0 ? fmin(share, 1 - share) : 1;
  int64_t needed = (int64_t)fmin(ceil((double)(options->length + 1) / smaller), 0x1p62);
  if (!self->content || !check_bytes(self->content, options->path, needed, error)) {
    return status_wrap(error, "data.text");
  }
  self->held_out_bytes = (int64_t)((double)self->content->size * share);
  self->training_bytes = (int64_t)self->content->size - self->held_out_bytes;
  self->held_out = (const uint8_t *)self->content->data + self->training_bytes;
  self->public.checksum = XXH3_64bits(self->content->data, self->content->size);
  return true;
}

static bool open_validation(text *self, const char *path, status *error) {
  self->validation = files_map(path, error);
  if (!self->validation || !check_bytes(self->validation, path, self->public.length + 1, error)) {
    return status_wrap(error, "data.validation");
  }
  self->held_out = self->validation->data;
  self->held_out_bytes = (int64_t)self->validation->size;
  self->public.validation_checksum = XXH3_64bits(self->held_out, self->validation->size);
  return true;
}

dataset *text_open(const dataset_options *options, status *error) {
  static const dataset_table table = {
      .fill_row = fill_row, .describe = describe, .destroy = destroy};
  text *self = memory_new(text, 1);
  self->public = (dataset){&table, options->sequences, options->length};
  self->seed = options->seed;
  self->has_records = is_named_for_records(options->path);
  if (!open_content(self, options, error) ||
      (options->validation && !open_validation(self, options->validation, error))) {
    destroy(&self->public);
    return NULL;
  }
  int64_t batch_tokens = options->sequences * options->length;
  int64_t targets = MAXIMUM(self->held_out_bytes - 1, 0);
  self->public.held_out_batches = (targets + batch_tokens - 1) / batch_tokens;
  return &self->public;
}
