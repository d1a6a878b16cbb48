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

gradient *gradient_create(definition *shape, const selection *chosen, dtype type, paged *content) {
  gradient *self = memory_new(gradient, 1);
  *self = (gradient){definition_retain(shape), content, memory_new(int64_t, shape->tensors.count),
                     type};
  for (size_t i = 0; i < shape->tensors.count; i++) self->offsets[i] = GRADIENT_ABSENT;
  int64_t next = 0;
  for (const tensor_run *run = chosen->runs; run < chosen->runs + chosen->run_count; run++) {
    for (size_t i = run->first; i < run->end; i++) {
      self->offsets[i] = next;
      next += shape->tensors.tensors[i].elements;
    }
  }
  return self;
}

void gradient_destroy(gradient *self) {
  if (!self) return;
  paged_release(self->content);
  definition_release(self->definition);
  free(self->offsets);
  free(self);
}

update_tensors gradient_read(const gradient *self, paging *pass) {
  if (!self) return (update_tensors){0};
  size_t count = self->definition->tensors.count;
  const char *start = paging_read(pass, self->content);
  const void **arrays = memory_new(const void *, count);
  for (size_t i = 0; i < count; i++) {
    if (self->offsets[i] != GRADIENT_ABSENT)
      arrays[i] = start + (size_t)self->offsets[i] * dtype_size(self->type);
  }
  return (update_tensors){arrays, self->type};
}

// A tensor's first term is copied, so that no place has to be zeroed and absent ones stay absent.
static bool accumulate(gradient *sum, const gradient *term, pool *threads, status *error) {
  const layout *tensors = &sum->definition->tensors;
  paging pass = {0};
  float *places = paging_write(&pass, sum->content);
  update_tensors terms = gradient_read(term, &pass);
  array_span *spans = memory_new(array_span, 2 * tensors->count);
  array_pass copies = {spans, 0, DTYPE_FP32, term->type, .feed = paging_feed(&pass)};
  array_pass additions = {spans + tensors->count, 0, DTYPE_FP32, term->type, true, copies.feed};
  for (size_t i = 0; i < tensors->count; i++) {
    if (!terms.arrays[i]) continue;
    const layout_tensor *tensor = &tensors->tensors[i];
    size_t index = sum->offsets[i] == GRADIENT_ABSENT ? copies.span_count++
                                                      : tensors->count + additions.span_count++;
    spans[index] = (array_span){places + tensor->offset, terms.arrays[i], tensor->elements};
    sum->offsets[i] = tensor->offset;
  }
  bool ok = arrays_run(threads, &copies, error) && arrays_run(threads, &additions, error);
  free(spans);
  free((void *)terms.arrays);
  return paging_end(&pass, ok, error);
}

bool gradient_add(gradient **total, const gradient *term, resources *shared, status *error) {
  // Only then can it not fail part of the way through.
  if (*total && (*total)->is_sum && paged_is_resident((*total)->content) &&
      paged_is_resident(term->content)) {
    return accumulate(*total, term, shared->threads, error);
  }
  definition *shape = term->definition;
  paged *content =
      paged_create(&shared->room, (size_t)shape->tensors.elements * sizeof(float), error);
  if (!content) return false;
  gradient *sum = gradient_create(shape, &(selection){0}, DTYPE_FP32, content);
  sum->is_sum = true;
  bool ok = (!*total || accumulate(sum, *total, shared->threads, error)) &&
            accumulate(sum, term, shared->threads, error);
  gradient_destroy(ok ? *total : sum);
  if (ok) *total = sum;
  return ok;
}

bool gradient_squared_norm(const gradient *self, const update_plan *plan, pool *threads,
                           double *total, status *error) {
  *total = 0;
  paging pass = {0};
  update_tensors tensors = gradient_read(self, &pass);
  bool ok = !self || update_squared_norm(threads, plan, &tensors, paging_feed(&pass), total, error);
  free((void *)tensors.arrays);
  return paging_end(&pass, ok, error);
}

static bool copy_in_order(const gradient *self, paged *target, pool *threads, status *error) {
  const layout *tensors = &self->definition->tensors;
  paging pass = {0};
  char *next = paging_write(&pass, target);
  update_tensors source = gradient_read(self, &pass);
  array_span *spans = memory_new(array_span, tensors->count);
  array_pass copies = {spans, 0, self->type, self->type, .feed = paging_feed(&pass)};
  for (size_t i = 0; i < tensors->count; i++) {
    if (!source.arrays[i]) continue;
    spans[copies.span_count++] = (array_span){next, source.arrays[i], tensors->tensors[i].elements};
    next += (size_t)tensors->tensors[i].elements * dtype_size(self->type);
  }
  bool ok = arrays_run(threads, &copies, error);
  free(spans);
  free((void *)source.arrays);
  return paging_end(&pass, ok, error);
}

paged *gradient_pack(const gradient *self, resources *shared, size_t *size, status *error) {
  const layout *tensors = &self->definition->tensors;
  bool is_in_order = true;
  int64_t elements = 0;
  for (size_t i = 0; i < tensors->count; i++) {
    if (self->offsets[i] == GRADIENT_ABSENT) continue;
    is_in_order &= self->offsets[i] == elements;
    elements += tensors->tensors[i].elements;
  }
  *size = (size_t)elements * dtype_size(self->type);
  if (is_in_order) return paged_retain(self->content);
  paged *copy = paged_create(&shared->room, *size, error);
  if (!copy || copy_in_order(self, copy, shared->threads, error)) return copy;
  paged_release(copy);
  return NULL;
}
