#include "services/worker/data/examples.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/data/row_buckets.h"
#include "services/worker/data/shuffle.h"

enum {
  BATCHES_AHEAD = 4,
  FEW_DOCUMENTS = 100,  // fewer may differ so much in size that their tokens are divided instead

  // A length that suits the data leaves an epoch enough rows for many steps.
  SHORTEST_LENGTH = 128,
  AMPLE_LENGTH = 1024,
  ENOUGH_ROWS = 256,
  LONGEST_LENGTH = 2048,  // for conversations that need it
  LENGTH_MULTIPLE = 64,
};

typedef struct part {
  const char *name;  // for messages
  const token_file *tokens;
  rows rows;
  row_buckets buckets;  // if it is bucketed
} part;

typedef struct examples {
  dataset public;
  token_file file, validation;
  part training, held_out;
  uint64_t seed;
} examples;

// Held-out data has a fixed order, in which the first few micro-batches are a fair sample.
static uint64_t order_key(const examples *self, const part *from, int64_t epoch) {
  return from == &self->training ? random_bits(self->seed, (uint64_t)epoch) : 0;
}

static const part *part_for(const examples *self, module_mode mode) {
  return mode == MODULE_TRAIN ? &self->training : &self->held_out;
}

static const piece *find_row(const examples *self, const part *from, int64_t epoch, int64_t number,
                             int64_t *count) {
  *count = 0;
  if (number >= from->rows.count) return NULL;
  const int64_t *bucketed = from->buckets.cut.order;
  int64_t row = bucketed ? bucketed[number]
                         : shuffle_at(order_key(self, from, epoch), from->rows.count, number);
  const int64_t *first = from->rows.firsts + row;
  *count = first[1] - first[0];
  return from->rows.pieces + first[0];
}

static void read_ahead(const examples *self, const part *from, int64_t epoch, int64_t number) {
  number += BATCHES_AHEAD * self->public.sequences;
  int64_t count;
  const piece *pieces =
      find_row(self, from, epoch + number / from->rows.count, number % from->rows.count, &count);
  for (int64_t i = 0; i < count; i++) {
    token_file_read_ahead(from->tokens, pieces[i].start, pieces[i].places + 1);
  }
}

static int64_t fill_row(const dataset *public, module_mode mode, int64_t epoch, int64_t number,
                        dataset_arrays row) {
  const examples *self = (const examples *)public;
  const part *from = part_for(self, mode);
  int64_t count;
  const piece *pieces = find_row(self, from, epoch, number, &count);
  if (count && !from->buckets.cut.count) read_ahead(self, from, epoch, number);
  int64_t place = 0;
  for (int64_t i = 0; i < count; i++) {
    const uint32_t *words = from->tokens->words + pieces[i].start;
    for (int32_t position = 0; position < pieces[i].places; position++, place++) {
      uint32_t next = words[position + 1];
      row.tokens[place] = (int32_t)(words[position] & TOKEN_ID);
      row.targets[place] = next & TOKEN_NO_LOSS ? -1 : (int32_t)next;
      if (row.positions) row.positions[place] = position;
    }
  }
  return place;
}

static dataset_batch find_bucket(const dataset *public, module_mode mode, module_batch batch) {
  const examples *self = (const examples *)public;
  const part *from = part_for(self, mode);
  uint64_t key = order_key(self, from, batch.epoch);
  return row_buckets_at(&from->buckets, shuffle_at(key, from->buckets.cut.count, batch.index));
}

static void describe_part(const examples *self, const part *which) {
  const rows *laid = &which->rows;
  int64_t length = self->public.length;
  if (!laid->count) return;
  log_line("%s: %" PRId64 " example%s, %" PRId64 " tokens of which %" PRId64
           " are targets, in %" PRId64 " row%s of %" PRId64 " (%.0f%% full)",
           which->name, laid->examples, laid->examples > 1 ? "s" : "", laid->places, laid->targets,
           laid->count, laid->count > 1 ? "s" : "", length,
           100 * (double)laid->places / (double)(laid->count * length));
  if (which->buckets.cut.count) {
    log_line("%s: bucketed into %" PRId64 " micro-batches (%.0f%% full)", which->name,
             which->buckets.cut.count,
             100 * (double)laid->places / (double)which->buckets.padded_tokens);
  }
  if (!laid->cut_short && !laid->left_out) return;
  log_line("%s: %" PRId64 " cut short, and %" PRId64
           " left out because no answer begins within %" PRId64
           " tokens; the longest needs model.context=%" PRId64,
           which->name, laid->cut_short, laid->left_out, length,
           rows_longest_conversation(which->tokens));
}

static void describe_records(const char *key, const token_file *tokens) {
  for (size_t i = 0; i < json_array_size(tokens->notes); i++)
    log_line("%s: %s", key, json_string_value(json_array_get(tokens->notes, i)));
}

static void describe(const dataset *public) {
  const examples *self = (const examples *)public;
  describe_records("data.text", &self->file);
  describe_records("data.validation", &self->validation);
  describe_part(self, &self->training);
  describe_part(self, &self->held_out);
}

static void destroy(dataset *public) {
  examples *self = (examples *)public;
  row_buckets_clear(&self->training.buckets);
  row_buckets_clear(&self->held_out.buckets);
  rows_clear(&self->training.rows);
  rows_clear(&self->held_out.rows);
  token_file_close(&self->file);
  token_file_close(&self->validation);
  free(self);
}

static bool open_file(const char *key, const char *path, const dataset_options *options,
                      token_file *tokens, status *error) {
  bool ok = prepare_tokens(path, &options->prepare, tokens, error) &&
            (tokens->examples || status_fail(error, STATUS_INVALID, "'%s' has no examples", path));
  return ok || status_wrap(error, "%s", key);
}

static int64_t count_words(const token_file *tokens) { return tokens->starts[tokens->examples]; }

static int64_t suitable_length(const examples *self) {
  int64_t length = SHORTEST_LENGTH;
  while (length < AMPLE_LENGTH && count_words(&self->file) / (2 * length) >= ENOUGH_ROWS)
    length *= 2;
  int64_t needed = rows_longest_conversation(&self->file);
  int64_t for_validation = rows_longest_conversation(&self->validation);
  needed = MINIMUM(MAXIMUM(needed, for_validation), LONGEST_LENGTH);
  return MAXIMUM(length, (needed + LENGTH_MULTIPLE - 1) / LENGTH_MULTIPLE * LENGTH_MULTIPLE);
}

// The first word that is held out.
static int64_t find_boundary(const token_file *tokens, double share) {
  bool by_tokens = tokens->examples < FEW_DOCUMENTS;
  for (int64_t i = 0; by_tokens && i < tokens->examples; i++) {
    by_tokens = !token_file_is_conversation(tokens, i);
  }
  int64_t total = by_tokens ? count_words(tokens) : tokens->examples;
  int64_t held = MAXIMUM((int64_t)((double)total * share), by_tokens ? 2 : 1);
  int64_t kept = share > 0 ? MAXIMUM(total - held, 0) : total;
  return by_tokens ? kept : tokens->starts[kept];
}

static bool lay_out(part *which, const rows_options *options, const char *path, status *error) {
  if (!rows_create(&which->rows, which->tokens, options, error)) return false;
  if (which->rows.count) return true;
  if (which->rows.left_out) {
    return status_fail(error, STATUS_INVALID,
                       "none of the %s examples of '%s' has an answer within model.context, which "
                       "is %" PRId64 " tokens; the longest needs %" PRId64,
                       which->name, path, options->length,
                       rows_longest_conversation(which->tokens));
  }
  return status_fail(error, STATUS_INVALID,
                     "'%s' is too short: its %s part is empty. With data.held_out=0 all of "
                     "data.text is for training",
                     path, which->name);
}

static bool arrange(examples *self, const dataset_options *options, status *error) {
  int64_t suitable = options->may_shorten ? suitable_length(self) : options->length;
  self->public.length = MINIMUM(options->length, suitable);
  int64_t boundary = find_boundary(&self->file, options->validation ? 0 : options->held_out);
  rows_options span = {0, boundary, self->public.length, options->pack};
  self->training = (part){"training", &self->file};
  if (!lay_out(&self->training, &span, options->path, error)) return false;

  self->held_out = (part){"held-out", options->validation ? &self->validation : &self->file};
  span.from = options->validation ? 0 : boundary;
  span.to = count_words(self->held_out.tokens);
  const char *path = options->validation ? options->validation : options->path;
  return span.from == span.to || lay_out(&self->held_out, &span, path, error);
}

static bool cut_part(examples *self, part *which, const bucket_rule *rule, int64_t *batches,
                     status *error) {
  which->buckets = (row_buckets){&which->rows, self->public.length};
  bool ok = !which->rows.count ||
            row_buckets_cut(&which->buckets, rule, order_key(self, which, -1), error);
  *batches = which->buckets.cut.count;
  return ok;
}

static bool make_batches(examples *self, const bucket_rule *rule, status *error) {
  static const dataset_table bucketed = {fill_row, find_bucket, describe, destroy};
  dataset *made = &self->public;
  if (rule->tokens) {
    made->table = &bucketed;
    made->sequences = (rule->tokens + made->length - 1) / made->length;
    return cut_part(self, &self->training, rule, &made->epoch_batches, error) &&
           cut_part(self, &self->held_out, rule, &made->held_out_batches, error);
  }
  made->epoch_batches = (self->training.rows.count + made->sequences - 1) / made->sequences;
  made->held_out_batches = (self->held_out.rows.count + made->sequences - 1) / made->sequences;
  return true;
}

dataset *examples_open(const dataset_options *options, status *error) {
  static const dataset_table table = {fill_row, NULL, describe, destroy};
  examples *self = memory_new(examples, 1);
  self->public = (dataset){&table, options->sequences, .has_positions = options->pack};
  self->seed = options->seed;
  if (!open_file("data.text", options->path, options, &self->file, error) ||
      (options->validation &&
       !open_file("data.validation", options->validation, options, &self->validation, error)) ||
      !arrange(self, options, error) || !make_batches(self, &options->bucketing, error)) {
    destroy(&self->public);
    return NULL;
  }
  self->public.chat_template = self->file.chat_template;
  self->public.checksum = self->file.checksum;
  self->public.validation_checksum = self->validation.checksum;
  return &self->public;
}
