#include "services/parameter/gradient.h"

#include <stdlib.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"

bool gradient_select(const definition *shape, const PbGradient *description, dtype *type,
                     selection *chosen, status *error) {
  return dtype_from_message(description->dtype, type, error) &&
         (description->empty ||
          definition_select(shape, description->tensors, description->n_tensors, chosen, error));
}

gradient *gradient_create(definition *shape, const selection *chosen, dtype type, buffer *memory,
                          const void *data) {
  gradient *self = memory_new(gradient, 1);
  *self = (gradient){.definition = definition_retain(shape),
                     .arrays = memory_new(const void *, shape->tensors.count),
                     .type = type,
                     .memory = memory};
  const char *next = data;
  for (size_t i = 0; i < chosen->count; i++) {
    self->arrays[chosen->tensors[i] - shape->tensors.tensors] = next;
    next += (size_t)chosen->tensors[i]->elements * dtype_size(type);
  }
  return self;
}

void gradient_destroy(gradient *self) {
  if (!self) return;
  buffer_release(self->memory);
  definition_release(self->definition);
  free((void *)self->arrays);
  free(self);
}

// A tensor's first term is copied, so that no place has to be zeroed and absent ones stay absent.
static void accumulate(gradient *sum, const gradient *term, pool *threads) {
  const layout *tensors = &sum->definition->tensors;
  array_span *copies = memory_new(array_span, 2 * tensors->count);
  array_span *additions = copies + tensors->count;
  size_t copy_count = 0;
  size_t addition_count = 0;
  for (size_t i = 0; i < tensors->count; i++) {
    if (!term->arrays[i]) continue;
    float *place = (float *)sum->memory->data + tensors->tensors[i].offset;
    array_span *span = sum->arrays[i] ? &additions[addition_count++] : &copies[copy_count++];
    *span = (array_span){place, term->arrays[i], tensors->tensors[i].elements};
    sum->arrays[i] = place;
  }
  arrays_cast(threads, copies, copy_count, DTYPE_FP32, term->type);
  arrays_add(threads, additions, addition_count, term->type);
  free(copies);
}

bool gradient_add(gradient **total, const gradient *term, pool *threads, status *error) {
  if (!*total || !(*total)->is_sum) {
    definition *shape = term->definition;
    buffer *memory = buffer_create((size_t)shape->tensors.elements * sizeof(float), error);
    if (!memory) return false;
    gradient *sum = gradient_create(shape, &(selection){0}, DTYPE_FP32, memory, NULL);
    sum->is_sum = true;
    if (*total) accumulate(sum, *total, threads);
    gradient_destroy(*total);
    *total = sum;
  }
  accumulate(*total, term, threads);
  return true;
}
