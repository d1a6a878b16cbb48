#include "services/client/library/payload.h"

#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/client/library/allocations.h"

static void reserve_parts(payload *self, size_t room) {
  self->parts = memory_resize(self->parts, room, sizeof *self->parts);
  self->part_types = memory_resize(self->part_types, room, sizeof *self->part_types);
  self->part_room = room;
}

static inline bool add_part(payload *self, char *data, dtype type, int64_t elements,
                            status *error) {
  if ((unsigned)type >= DTYPE_COUNT)
    return status_fail(error, STATUS_INVALID, "unknown dtype %d", type);
  if (elements && (!data || (uintptr_t)data & (dtype_size(type) - 1))) {
    return status_fail(error, STATUS_INVALID, "its data is missing or not aligned");
  }
  size_t size = (size_t)elements * dtype_size(type);
  size_t index = self->part_count;
  if (index) {
    struct iovec *last = &self->parts[index - 1];
    if (!size || (self->part_types[index - 1] == type && last->iov_len &&
                  (char *)last->iov_base + last->iov_len == data)) {
      last->iov_len += size;
      return true;
    }
    if (!last->iov_len) index--;  // it only stood for the type
  }
  if (index == self->part_room) reserve_parts(self, 2 * index + 1);
  self->parts[index] = (struct iovec){data, size};
  self->part_types[index] = (uint8_t)type;
  self->part_count = index + 1;
  return true;
}

static size_t part_elements(const payload *self, size_t index) {
  return self->parts[index].iov_len / dtype_size(self->part_types[index]);
}

bool payload_add(payload *self, const wp_tensor *tensor, tensor_shape *shape, status *error) {
  if (!tensor->name) return status_fail(error, STATUS_INVALID, "a tensor needs a name");
  bool ok = shape_from_sizes(tensor->shape, tensor->rank, shape, error);
  int64_t elements = 1;
  for (int i = 0; ok && i < shape->rank; i++) {
    if (shape->sizes[i] < 0 || __builtin_mul_overflow(elements, shape->sizes[i], &elements) ||
        elements > LAYOUT_MAX_ELEMENTS) {
      ok = status_fail(error, STATUS_INVALID, "shape %s is not possible", shape_format(shape).text);
    }
  }
  return (ok && add_part(self, tensor->data, (dtype)tensor->dtype, elements, error)) ||
         status_wrap(error, "tensor '%s'", tensor->name);
}

bool payload_define(payload *self, const wp_tensor *tensors, size_t count, layout *result,
                    status *error) {
  for (size_t i = 0; i < count; i++) {
    tensor_shape shape;
    if (!payload_add(self, &tensors[i], &shape, error) ||
        !layout_add(result, tensors[i].name, shape, error)) {
      return false;
    }
  }
  return true;
}

bool payload_seal(payload *self, wp_wire wire, visit *now) {
  if ((unsigned)wire > WP_WIRE_FP16) {
    return status_fail(&now->error, STATUS_INVALID, "unknown wire type %d", wire);
  }
  dtype own = self->part_count ? self->part_types[0] : DTYPE_FP32;
  bool is_mixed = false;
  for (size_t i = 0; i < self->part_count; i++) is_mixed |= self->part_types[i] != own;
  self->type = is_mixed ? DTYPE_FP32 : own;
  if (wire) self->type = (dtype)(wire - WP_WIRE_FP32);
  if (!is_mixed && self->type == own) return true;
  size_t size = 0;
  for (size_t i = 0; i < self->part_count; i++)
    size += part_elements(self, i) * dtype_size(self->type);
  self->staging = (struct iovec){allocations_take(now, size), size};
  return self->staging.iov_base != NULL;
}

static bool match_flat(payload *self, const wp_data *data, const layout *tensors, status *error) {
  if (data->count) return status_fail(error, STATUS_INVALID, "data is either flat or named");
  dtype type = (dtype)data->flat_dtype;
  if (!add_part(self, data->flat, type, tensors->elements, error))
    return status_wrap(error, "the flat array");
  return data->flat_bytes == self->parts->iov_len ||
         status_fail(error, STATUS_INVALID,
                     "the flat array has %zu bytes, where the tensors hold %zu in %s",
                     data->flat_bytes, self->parts->iov_len, dtype_name(type));
}

static bool refuse_shape(const wp_tensor *given, const layout_tensor *known, status *error) {
  tensor_shape shape;
  if (!shape_from_sizes(given->shape, given->rank, &shape, error))
    return status_wrap(error, "tensor '%s'", known->name);
  return status_fail(error, STATUS_INVALID, "tensor '%s' has shape %s, not %s", known->name,
                     shape_format(&known->shape).text, shape_format(&shape).text);
}

static inline bool add_known(payload *self, const wp_tensor *given, const layout_tensor *known,
                             status *error) {
  bool fits = given->rank == (uint32_t)known->shape.rank;
  for (uint32_t i = 0; fits && i < given->rank; i++)
    fits = given->shape[i] == known->shape.sizes[i];
  if (!fits) return refuse_shape(given, known, error);
  return add_part(self, given->data, (dtype)given->dtype, known->elements, error) ||
         status_wrap(error, "tensor '%s'", known->name);
}

static const char *name_of(const wp_tensor *tensor) { return tensor->name ? tensor->name : ""; }

// given[i] becomes the caller's tensor for the component's i-th.
static bool sort_named(const wp_data *data, const layout *tensors, const wp_tensor **given,
                       status *error) {
  const layout_tensor *known = NULL;
  for (const wp_tensor *each = data->tensors; each < data->tensors + data->count; each++) {
    known = layout_find_after(tensors, known, name_of(each));
    if (!known) return status_fail(error, STATUS_INVALID, "there is no tensor '%s'", name_of(each));
    if (given[known - tensors->tensors]) {
      return status_fail(error, STATUS_INVALID, "tensor '%s' is named twice", known->name);
    }
    given[known - tensors->tensors] = each;
  }
  return true;
}

static bool match_any_order(payload *self, const wp_data *data, const layout *tensors,
                            status *error) {
  const wp_tensor **given = memory_new(const wp_tensor *, tensors->count);
  bool ok = sort_named(data, tensors, given, error);
  for (size_t i = 0; ok && i < tensors->count; i++) {
    if (!given[i]) continue;
    const layout_tensor *known = &tensors->tensors[i];
    ok = add_known(self, given[i], known, error);
    if (data->count < tensors->count) memory_append(self->names, self->name_count) = known->name;
  }
  free((void *)given);
  return ok;
}

// Most calls give all tensors in the component's order, which takes one pass.
static bool match_named(payload *self, const wp_data *data, const layout *tensors, status *error) {
  reserve_parts(self, MINIMUM(data->count, tensors->count));
  size_t done = 0;
  for (; data->count == tensors->count && done < data->count; done++) {
    if (strcmp(name_of(&data->tensors[done]), tensors->tensors[done].name) != 0) break;
    if (!add_known(self, &data->tensors[done], &tensors->tensors[done], error)) return false;
  }
  if (done == data->count) return true;
  self->part_count = 0;
  return match_any_order(self, data, tensors, error);
}

bool payload_match(payload *self, const wp_data *data, const layout *tensors, visit *now) {
  return (data->flat ? match_flat : match_named)(self, data, tensors, &now->error) &&
         payload_seal(self, data->wire, now);
}

static void cast_parts(const payload *self, pool *threads, bool to_staging) {
  array_span *spans = memory_new(array_span, self->part_count);
  for (dtype type = 0; type < DTYPE_COUNT; type++) {
    size_t count = 0;
    char *place = self->staging.iov_base;
    for (size_t i = 0; i < self->part_count; i++) {
      void *own = self->parts[i].iov_base;
      int64_t elements = (int64_t)part_elements(self, i);
      if (self->part_types[i] == type) {
        spans[count++] =
            to_staging ? (array_span){place, own, elements} : (array_span){own, place, elements};
      }
      place += (size_t)elements * dtype_size(self->type);
    }
    arrays_cast(threads, spans, count, to_staging ? self->type : type,
                to_staging ? type : self->type);
  }
  free(spans);
}

rpc_data payload_room(const payload *self) {
  return self->staging.iov_base ? (rpc_data){&self->staging, 1}
                                : (rpc_data){self->parts, self->part_count};
}

rpc_data payload_pack(const payload *self, pool *threads) {
  if (self->staging.iov_base) cast_parts(self, threads, true);
  return payload_room(self);
}

void payload_deliver(const payload *self, pool *threads) {
  if (self->staging.iov_base) cast_parts(self, threads, false);
}

uint64_t payload_fingerprint(const payload *self) {
  XXH64_state_t hash;
  XXH64_reset(&hash, self->type);
  for (size_t i = 0; i < self->name_count; i++) {
    XXH64_update(&hash, self->names[i], strlen(self->names[i]) + 1);
  }
  rpc_data bytes = payload_room(self);
  for (size_t i = 0; i < bytes.count; i++) {
    XXH64_update(&hash, bytes.pieces[i].iov_base, bytes.pieces[i].iov_len);
  }
  return XXH64_digest(&hash);
}

void payload_clear(payload *self) {
  wp_free(self->staging.iov_base);
  free(self->parts);
  free((void *)self->names);
  free(self->part_types);
  *self = (payload){0};
}
