#include "services/cli/import_weights.h"

#include <stdlib.h>

#include "kernels/update/arrays.h"
#include "services/base/log.h"
#include "services/base/memory.h"

static bool choose_tensors(import_weights *self, bool skip_others, status *error) {
  for (size_t i = 0; i < self->files.tensors.count; i++) {
    const layout_tensor *tensor = &self->files.tensors.tensors[i];
    const safetensors_entry *entry = &self->files.entries[i];
    if (entry->type != DTYPE_COUNT) {
      self->type = !self->tensors.count || self->type == entry->type ? entry->type : DTYPE_FP32;
      if (!layout_add(&self->tensors, tensor->name, tensor->shape, error)) return false;
    } else if (skip_others) {
      log_line("leaving out '%s', which is %s", tensor->name, entry->type_name);
    } else {
      return status_fail(error, STATUS_INVALID,
                         "tensor '%s' is %s, not F32, BF16 or F16; --skip-other-types leaves such "
                         "tensors out",
                         tensor->name, entry->type_name);
    }
  }
  return self->tensors.count ||
         status_fail(error, STATUS_INVALID, "it has no tensor of F32, BF16 or F16");
}

static bool find_pieces(import_weights *self, status *error) {
  self->pieces = memory_new(struct iovec, self->tensors.count);
  for (size_t i = 0; i < self->tensors.count; i++) {
    const layout_tensor *tensor = &self->tensors.tensors[i];
    dtype type;
    const void *values = safetensors_values(
        &self->files, layout_find(&self->files.tensors, tensor->name), &type, error);
    if (!values) return false;
    if (type != self->type) {
      size_t size = (size_t)self->tensors.elements * sizeof(float);
      if (!self->widened) self->widened = buffer_create(size, error);
      if (!self->widened) return false;
      array_span span = {(float *)self->widened->data + tensor->offset, values, tensor->elements};
      arrays_cast(NULL, &span, 1, DTYPE_FP32, type);
      values = span.target;
    }
    self->pieces[i] =
        (struct iovec){(void *)values, (size_t)tensor->elements * dtype_size(self->type)};
  }
  return true;
}

bool import_weights_open(import_weights *self, const char *path, bool skip_others, status *error) {
  *self = (import_weights){0};
  if (!safetensors_open(&self->files, path, error)) return false;
  return (choose_tensors(self, skip_others, error) && find_pieces(self, error)) ||
         status_wrap(error, "'%s'", path);
}

void import_weights_close(import_weights *self) {
  buffer_release(self->widened);
  free(self->pieces);
  layout_clear(&self->tensors);
  safetensors_close(&self->files);
}
