// A job's data as micro-batches: a text's bytes, or examples in a model's own tokens.
// A micro-batch is a pure function of the seed, its epoch and its index, so there is no position
// to save.
#ifndef SERVICES_WORKER_DATA_DATASET_H
#define SERVICES_WORKER_DATA_DATASET_H

#include "services/worker/data/buckets.h"
#include "services/worker/data/prepare.h"
#include "services/worker/module.h"

typedef struct dataset_options {
  const char *path;
  const char *validation;  // if NULL, the last part of `path` is held out
  double held_out;         // that part's share
  bool pack;
  prepare_options prepare;  // with no model_folder, tokens are bytes
  buffer *content;          // for bytes: if not NULL, it is retained and stands for `path`

  int64_t sequences, length;  // of a micro-batch
  bool may_shorten;           // examples get a length that suits them, up to `length`
  bucket_rule bucketing;      // for examples that are not packed, in place of `sequences`
  uint64_t seed;
} dataset_options;

// The rows of one micro-batch.
typedef struct dataset_batch {
  int64_t first_row;
  int64_t sequences, length;  // with at most the dataset's product
  int64_t tokens;             // without the padding, once it is filled
} dataset_batch;

// Each is [sequences, length].
typedef struct dataset_arrays {
  int32_t *tokens;
  int32_t *targets;    // -1 where there is no loss
  int32_t *positions;  // from 0 in each example; left alone unless the dataset `has_positions`
} dataset_arrays;

typedef struct dataset dataset;

typedef struct dataset_table {
  // Row `number` of an epoch or of the held-out data, which may be past their end, into arrays
  // [length] that hold padding. Returns its tokens.
  int64_t (*fill_row)(const dataset *self, module_mode mode, int64_t epoch, int64_t number,
                      dataset_arrays row);
  // NULL where all micro-batches have the dataset's shape.
  dataset_batch (*find_batch)(const dataset *self, module_mode mode, module_batch batch);
  void (*describe)(const dataset *self);  // may be NULL
  void (*destroy)(dataset *self);
} dataset_table;

struct dataset {
  const dataset_table *table;
  int64_t sequences, length;
  int64_t epoch_batches;     // 0 for bytes, which have no end
  int64_t held_out_batches;  // may be 0
  bool has_positions;
  const char *chat_template;  // that the data has and the model lacks, or NULL
  uint64_t checksum, validation_checksum;
};

// Tokenizes what needs it, and refuses data that has nothing to learn or to validate on.
dataset *dataset_open(const dataset_options *options, status *error);
void dataset_close(dataset *self);  // accepts NULL

// Logs how many examples there are, and what was cut short or left out.
void dataset_describe(const dataset *self);

dataset_batch dataset_fill(const dataset *self, module_mode mode, module_batch batch,
                           const dataset_arrays *arrays);

#endif
