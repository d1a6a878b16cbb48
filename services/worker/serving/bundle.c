#include "services/worker/serving/bundle.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "services/base/memory.h"

enum { ALIGNMENT = 64, MAX_ROW_ELEMENTS = 1 << 30 };

static const struct {
  size_t size;
  uint32_t infinity;  // its bits; 0 for a type with no gradient
} types[] = {[PB_SCHEMA__TYPE__FP32] = {4, 0x7f800000},
             [PB_SCHEMA__TYPE__BF16] = {2, 0x7f80},
             [PB_SCHEMA__TYPE__FP16] = {2, 0x7c00},
             [PB_SCHEMA__TYPE__INT32] = {4},
             [PB_SCHEMA__TYPE__INT64] = {8},
             [PB_SCHEMA__TYPE__BOOL] = {1}};

void bundle_form_add(bundle_form *self, const char *name, PbSchema__Type type, tensor_shape shape) {
  assert(self->count < BUNDLE_MAX_TENSORS);
  bundle_tensor *added = &self->tensors[self->count++];
  *added = (bundle_tensor){.type = type, .shape = shape, .row_bytes = types[type].size};
  snprintf(added->name, sizeof added->name, "%s", name);
  for (int i = 0; i < shape.rank; i++) added->row_bytes *= (size_t)shape.sizes[i];
  self->row_bytes += added->row_bytes;
}

static bool read_shape(const json_t *sizes, tensor_shape *shape) {
  *shape = (tensor_shape){(int)MINIMUM(json_array_size(sizes), LAYOUT_MAX_RANK)};
  int64_t elements = 1;
  for (int i = 0; i < shape->rank; i++) {
    int64_t size = shape->sizes[i] = json_integer_value(json_array_get(sizes, (size_t)i));
    if (size < 1 || size > MAX_ROW_ELEMENTS / elements) return false;
    elements *= size;
  }
  return shape->rank < LAYOUT_MAX_RANK;
}

bool bundle_form_read(bundle_form *self, const json_t *list, status *error) {
  size_t count = json_array_size(list);
  if (count < 1 || count > BUNDLE_MAX_TENSORS) {
    return status_fail(error, STATUS_INVALID,
                       "a served module takes and gives 1 to %d tensors, not %zu",
                       BUNDLE_MAX_TENSORS, count);
  }
  for (size_t i = 0; i < count; i++) {
    const json_t *item = json_array_get(list, i);
    const char *name = json_string_value(json_object_get(item, "name"));
    const char *type_name = json_string_value(json_object_get(item, "type"));
    const ProtobufCEnumValue *type = protobuf_c_enum_descriptor_get_value_by_name(
        &pb_schema__type__descriptor, type_name ? type_name : "");
    tensor_shape shape;
    if (!name || !type || !read_shape(json_object_get(item, "shape"), &shape)) {
      return status_fail(error, STATUS_INVALID,
                         "a served module's tensor '%s' needs a known type, and rows of 1 to %d "
                         "elements in at most %d dimensions",
                         name ? name : "", MAX_ROW_ELEMENTS, LAYOUT_MAX_RANK - 1);
    }
    bundle_form_add(self, name, (PbSchema__Type)type->value, shape);
  }
  return true;
}

bundle_form bundle_form_gradients(const bundle_form *self) {
  bundle_form result = {.is_gradient = true};
  for (const bundle_tensor *each = self->tensors; each < self->tensors + self->count; each++) {
    if (types[each->type].infinity) bundle_form_add(&result, each->name, each->type, each->shape);
  }
  return result;
}

// Without their signs, floating-point numbers are in the order of their bits, with NaNs last.
static inline uint32_t highest_bits(const char *bytes, size_t size, size_t width, uint32_t mask) {
  uint32_t highest = 0;
  for (size_t offset = 0; offset < size; offset += width) {
    uint32_t bits = 0;
    memcpy(&bits, bytes + offset, width);
    highest = MAXIMUM(highest, bits & mask);
  }
  return highest;
}

static const char *find_flaw(PbSchema__Type type, const char *bytes, size_t size,
                             bool allows_infinity) {
  if (type == PB_SCHEMA__TYPE__BOOL) {
    return highest_bits(bytes, size, 1, UINT8_MAX) > 1 ? "a bool that is neither 0 nor 1" : NULL;
  }
  uint32_t infinity = types[type].infinity;
  if (!infinity) return NULL;
  uint32_t highest = type == PB_SCHEMA__TYPE__FP32 ? highest_bits(bytes, size, 4, INT32_MAX)
                                                   : highest_bits(bytes, size, 2, INT16_MAX);
  if (highest > infinity) return "a NaN";
  return highest == infinity && !allows_infinity ? "an infinity" : NULL;
}

bool bundle_form_check(const bundle_form *self, const void *bytes, int64_t rows,
                       bool allows_infinity, status *error) {
  const char *next = bytes;
  for (const bundle_tensor *each = self->tensors; each < self->tensors + self->count; each++) {
    size_t size = each->row_bytes * (size_t)rows;
    const char *flaw = find_flaw(each->type, next, size, allows_infinity);
    if (flaw) {
      return status_fail(error, STATUS_INVALID, "%s'%s' has %s",
                         self->is_gradient ? "the gradient of " : "", each->name, flaw);
    }
    next += size;
  }
  return true;
}

static size_t offset_of(const bundle_form *form, int64_t rows, size_t tensor) {
  size_t offset = ALIGNMENT;
  for (size_t i = 0; i < tensor; i++) {
    offset += (form->tensors[i].row_bytes * (size_t)rows + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  }
  return offset;
}

size_t bundle_size(const bundle_form *form, int64_t rows) {
  return offset_of(form, rows, form->count);
}

buffer *bundle_create(const bundle_form *form, int64_t rows, status *error) {
  buffer *made = buffer_create(bundle_size(form, rows), error);
  if (made) *(int64_t *)made->data = rows;
  return made;
}

void *bundle_at(const bundle_form *form, const void *bundle, size_t tensor, int64_t row) {
  return (char *)bundle + offset_of(form, bundle_rows(bundle), tensor) +
         form->tensors[tensor].row_bytes * (size_t)row;
}

void bundle_put(const bundle_form *form, void *bundle, bundle_span span, const void *bytes) {
  const char *next = bytes;
  for (size_t i = 0; i < form->count; i++) {
    size_t size = form->tensors[i].row_bytes * (size_t)span.rows;
    memcpy(bundle_at(form, bundle, i, span.first), next, size);
    next += size;
  }
}

buffer *bundle_take(const bundle_form *form, const void *bundle, bundle_span span, status *error) {
  buffer *taken = buffer_create(form->row_bytes * (size_t)span.rows, error);
  if (!taken) return NULL;
  char *next = taken->data;
  for (size_t i = 0; i < form->count; i++) {
    size_t size = form->tensors[i].row_bytes * (size_t)span.rows;
    memcpy(next, bundle_at(form, bundle, i, span.first), size);
    next += size;
  }
  return taken;
}
