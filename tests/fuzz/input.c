#include "tests/fuzz/input.h"

#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "services/base/files.h"
#include "services/base/layout.h"
#include "services/base/memory.h"
#include "tests/support/check.h"

enum { MOST_ELEMENTS = 1 << 14 };

static input take(input *self, size_t size) {
  input piece = {self->data, MINIMUM(size, self->size)};
  self->data += piece.size;
  self->size -= piece.size;
  return piece;
}

size_t input_number(input *self, int bytes) {
  input digits = take(self, (size_t)bytes);
  size_t number = 0;
  for (size_t i = 0; i < digits.size; i++) number |= (size_t)digits.data[i] << (8 * i);
  return number;
}

input input_piece(input *self) { return take(self, input_number(self, 2)); }

const char *input_folder(void) {
  static const char *folder;
  if (folder) return folder;
  folder = check_scratch_path("input");
  assert_ok(files_make_folder(folder, &error));
  return folder;
}

const char *input_save(input content, const char *name) {
  static char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", input_folder(), name);
  FILE *file = fopen(path, "wb");
  assert(file);
  size_t written = fwrite(content.data, 1, content.size, file);
  int failure = fclose(file);
  assert(written == content.size && !failure);
  return path;
}

bool input_is_small(const PbDefinition *definition) {
  double total = 0;
  for (size_t i = 0; definition && i < definition->n_tensors; i++) {
    double elements = 1;
    for (size_t j = 0; j < definition->tensors[i]->n_shape; j++) {
      elements *= fmax((double)definition->tensors[i]->shape[j], 1);
    }
    total += elements;
  }
  return total <= MOST_ELEMENTS || total > (double)LAYOUT_MAX_ELEMENTS;
}
