// Gradients for some of a component's tensors, and their sums.
#ifndef SERVICES_PARAMETER_GRADIENT_H
#define SERVICES_PARAMETER_GRADIENT_H

#include "services/base/buffer.h"
#include "services/parameter/definition.h"

typedef struct gradient {
  definition *definition;
  const void **arrays;  // one for each tensor, NULL where it is absent
  dtype type;
  buffer *memory;
  bool is_borrowed;  // a client's memory, which holds still only while its call lasts
  bool is_sum;       // fp32, with a place for every tensor
} gradient;

// The type and the tensors that a message names. The caller frees chosen->tensors.
bool gradient_select(const definition *shape, const PbGradient *description, dtype *type,
                     selection *chosen, status *error);

// Takes over a reference to `memory`, in which the selected tensors lie end to end from `data`.
gradient *gradient_create(definition *shape, const selection *chosen, dtype type, buffer *memory,
                          const void *data);
void gradient_destroy(gradient *self);  // accepts NULL

// *total += term, where *total may be NULL or be replaced. The result is never borrowed.
// On failure *total keeps its value.
bool gradient_add(gradient **total, const gradient *term, pool *threads, status *error);

static inline update_tensors gradient_view(const gradient *self) {
  return (update_tensors){.arrays = self->arrays, .type = self->type};
}

#endif
