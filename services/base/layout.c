#include "services/base/layout.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

bool layout_check_name(const char *kind, const char *name, status *error) {
  size_t length = strlen(name);
  if (length == 0) return status_fail(error, STATUS_INVALID, "a %s needs a name", kind);
  if (length > LAYOUT_MAX_NAME_BYTES) {
    return status_fail(error, STATUS_INVALID, "the %s name '%.40s...' is longer than %d bytes",
                       kind, name, LAYOUT_MAX_NAME_BYTES);
  }
  json_t *text = json_string(name);
  if (!text) return status_fail(error, STATUS_INVALID, "a %s name is not UTF-8", kind);
  json_decref(text);
  return true;
}

// -1 for a negative size or an overflow.
static int64_t count_elements(const tensor_shape *shape) {
  int64_t elements = 1;
  for (int i = 0; i < shape->rank; i++) {
    if (shape->sizes[i] < 0 || __builtin_mul_overflow(elements, shape->sizes[i], &elements)) {
      return -1;
    }
  }
  return elements;
}

bool layout_add(layout *self, const char *name, tensor_shape shape, status *error) {
  if (!layout_check_name("tensor", name, error)) return false;
  if (layout_find(self, name)) {
    return status_fail(error, STATUS_INVALID, "tensor '%s' is named twice", name);
  }
  if (self->count == LAYOUT_MAX_TENSORS) {
    return status_fail(error, STATUS_EXHAUSTED, "more than %d tensors", LAYOUT_MAX_TENSORS);
  }
  int64_t elements = count_elements(&shape);
  if (elements < 0 || elements > LAYOUT_MAX_ELEMENTS - self->elements) {
    return status_fail(error, STATUS_INVALID,
                       "tensor '%s' has shape %s: sizes cannot be negative, and all tensors "
                       "together may hold 2^42 elements",
                       name, shape_format(&shape).text);
  }
  if (!self->index) self->index = json_object();
  json_object_set_new_nocheck(self->index, name, json_integer((json_int_t)self->count));
  memory_append(self->tensors, self->count) = (layout_tensor){
      .name = memory_string(name), .shape = shape, .offset = self->elements, .elements = elements};
  self->elements += elements;
  return true;
}

const layout_tensor *layout_find(const layout *self, const char *name) {
  const json_t *position = json_object_get(self->index, name);
  return position ? &self->tensors[json_integer_value(position)] : NULL;
}

const layout_tensor *layout_find_after(const layout *self, const layout_tensor *previous,
                                       const char *name) {
  size_t next = previous ? (size_t)(previous - self->tensors) + 1 : 0;
  bool is_next = next < self->count && !strcmp(self->tensors[next].name, name);
  return is_next ? &self->tensors[next] : layout_find(self, name);
}

void layout_clear(layout *self) {
  for (size_t i = 0; i < self->count; i++) free(self->tensors[i].name);
  free(self->tensors);
  json_decref(self->index);
  *self = (layout){0};
}

bool shape_from_sizes(const int64_t *sizes, size_t rank, tensor_shape *shape, status *error) {
  if (rank > LAYOUT_MAX_RANK) {
    return status_fail(error, STATUS_INVALID, "%zu dimensions, where the limit is %d", rank,
                       LAYOUT_MAX_RANK);
  }
  *shape = (tensor_shape){.rank = (int)rank};
  for (size_t i = 0; i < rank; i++) shape->sizes[i] = sizes[i];
  return true;
}

bool shape_equal(const tensor_shape *a, const tensor_shape *b) {
  return a->rank == b->rank && !memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof(int64_t));
}

shape_text shape_format(const tensor_shape *shape) {
  shape_text result = {"["};
  size_t length = 1;
  for (int i = 0; i < shape->rank; i++) {
    length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                               i ? ", " : "", shape->sizes[i]);
  }
  result.text[length] = ']';
  return result;
}

bool layout_add_shapes(layout *self, json_t *shapes, status *error) {
  const char *name;
  json_t *sizes;
  json_object_foreach(shapes, name, sizes) {
    int64_t numbers[LAYOUT_MAX_RANK] = {0};
    size_t rank = json_array_size(sizes);
    for (size_t i = 0; i < MINIMUM(rank, LAYOUT_MAX_RANK); i++)
      numbers[i] = json_integer_value(json_array_get(sizes, i));
    tensor_shape shape;
    if (!shape_from_sizes(numbers, rank, &shape, error)) return status_wrap(error, "'%s'", name);
    if (!layout_add(self, name, shape, error)) return false;
  }
  return true;
}
