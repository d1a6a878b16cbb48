// Working memory that grows to the largest size that was asked of it.
#ifndef KERNELS_MATRIX_SCRATCH_H
#define KERNELS_MATRIX_SCRATCH_H

#include "services/base/buffer.h"

// At least `size` bytes of unspecified content, or NULL. `*scratch` starts as NULL.
static inline void *scratch_reserve(buffer **scratch, size_t size, status *error) {
  // Linux puts a mapping on huge pages from end to end only if its size is a multiple of theirs.
  const size_t huge_page = 2 << 20;
  if (!*scratch || (*scratch)->size < size) {
    buffer_release(*scratch);
    *scratch = buffer_create((size / huge_page + 1) * huge_page, error);
  }
  return *scratch ? (*scratch)->data : NULL;
}

#endif
