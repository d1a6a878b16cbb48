#include "services/worker/data/dataset.h"

#include <string.h>

#include "services/worker/data/examples.h"
#include "services/worker/data/text.h"

dataset *dataset_open(const dataset_options *options, status *error) {
  return options->prepare.model_folder ? examples_open(options, error) : text_open(options, error);
}

void dataset_close(dataset *self) {
  if (self) self->table->destroy(self);
}

void dataset_describe(const dataset *self) {
  if (self->table->describe) self->table->describe(self);
}

dataset_batch dataset_fill(const dataset *self, module_mode mode, module_batch batch,
                           const dataset_arrays *arrays) {
  dataset_batch found = {batch.index * self->sequences, self->sequences, self->length};
  if (self->table->find_batch) found = self->table->find_batch(self, mode, batch);
  size_t size = (size_t)(found.sequences * found.length) * sizeof(int32_t);
  memset(arrays->tokens, 0, size);
  memset(arrays->targets, -1, size);
  if (self->has_positions) memset(arrays->positions, 0, size);
  for (int64_t row = 0; row < found.sequences; row++) {
    int64_t offset = row * found.length;
    dataset_arrays part = {arrays->tokens + offset, arrays->targets + offset,
                           self->has_positions ? arrays->positions + offset : NULL};
    found.tokens += self->table->fill_row(self, mode, batch.epoch, found.first_row + row, part);
  }
  return found;
}
