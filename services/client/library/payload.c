#include "services/client/library/payload.h"

#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/client/library/allocations.h"

static size_t part_bytes(const payload_part *part) {
  return (size_t)part->elements * dtype_size(part->type);
}

static bool add_part(payload *self, payload_part part, status *error) {
  if ((unsigned)part.type >= DTYPE_COUNT) {
    return status_fail(error, STATUS_INVALID, "unknown dtype %d", part.type);
  }
  if (part.elements && (!part.data || (uintptr_t)part.data % dtype_size(part.type))) {
    return status_fail(error, STATUS_INVALID, "its data is missing or not aligned");
  }
  payload_part *last = self->part_count ? &self->parts[self->part_count - 1] : NULL;
  if (last && part.elements == 0) return true;
  if (last && last->elements == 0) {
    *last = part;
  } else if (last && last->type == part.type && last->data + part_bytes(last) == part.data) {
    last->elements += part.elements;
  } else {
    memory_append(self->parts, self->part_count) = part;
  }
  return true;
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
  payload_part part = {tensor->data, (dtype)tensor->dtype, elements};
  return (ok && add_part(self, part, error)) || status_wrap(error, "tensor '%s'", tensor->name);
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
  dtype own = self->part_count ? self->parts[0].type : DTYPE_FP32;
  bool is_mixed = false;
  size_t elements = 0;
  for (size_t i = 0; i < self->part_count; i++) {
    is_mixed |= self->parts[i].type != own;
    elements += (size_t)self->parts[i].elements;
  }
  self->type = is_mixed ? DTYPE_FP32 : own;
  if (wire) self->type = (dtype)(wire - WP_WIRE_FP32);
  if (is_mixed || self->type != own) {
    size_t bytes = elements * dtype_size(self->type);
    self->staging = allocations_take(now, bytes);
    memory_append(self->pieces, self->piece_count) = (struct iovec){self->staging, bytes};
    return self->staging != NULL;
  }
  for (const payload_part *part = self->parts; part < self->parts + self->part_count; part++) {
    memory_append(self->pieces, self->piece_count) = (struct iovec){part->data, part_bytes(part)};
  }
  return true;
}

static bool match_flat(payload *self, const wp_data *data, const layout *tensors, status *error) {
  if (data->count) return status_fail(error, STATUS_INVALID, "data is either flat or named");
  payload_part whole = {data->flat, (dtype)data->flat_dtype, tensors->elements};
  if (!add_part(self, whole, error)) return status_wrap(error, "the flat array");
  return data->flat_bytes == part_bytes(&whole) ||
         status_fail(error, STATUS_INVALID,
                     "the flat array has %zu bytes, where the tensors hold %zu in %s",
                     data->flat_bytes, part_bytes(&whole), dtype_name(whole.type));
}

// given[i] becomes the caller's tensor for the component's i-th.
static bool sort_named(const wp_data *data, const layout *tensors, const wp_tensor **given,
                       status *error) {
  for (size_t i = 0; i < data->count; i++) {
    const char *name = data->tensors[i].name ? data->tensors[i].name : "";
    bool is_in_order = i < tensors->count && !strcmp(name, tensors->tensors[i].name);
    const layout_tensor *known = is_in_order ? &tensors->tensors[i] : layout_find(tensors, name);
    if (!known) return status_fail(error, STATUS_INVALID, "there is no tensor '%s'", name);
    if (given[known - tensors->tensors]) {
      return status_fail(error, STATUS_INVALID, "tensor '%s' is named twice", name);
    }
    given[known - tensors->tensors] = &data->tensors[i];
  }
  return true;
}

static bool match_named(payload *self, const wp_data *data, const layout *tensors, status *error) {
  const wp_tensor **given = memory_new(const wp_tensor *, tensors->count);
  bool ok = sort_named(data, tensors, given, error);
  for (size_t i = 0; ok && i < tensors->count; i++) {
    if (!given[i]) continue;
    const layout_tensor *known = &tensors->tensors[i];
    tensor_shape shape;
    ok = payload_add(self, given[i], &shape, error) &&
         (shape_equal(&shape, &known->shape) ||
          status_fail(error, STATUS_INVALID, "tensor '%s' has shape %s, not %s", known->name,
                      shape_format(&known->shape).text, shape_format(&shape).text));
    if (data->count < tensors->count) memory_append(self->names, self->name_count) = known->name;
  }
  free((void *)given);
  return ok;
}

bool payload_match(payload *self, const wp_data *data, const layout *tensors, visit *now) {
  return (data->flat ? match_flat : match_named)(self, data, tensors, &now->error) &&
         payload_seal(self, data->wire, now);
}

static void cast_parts(const payload *self, pool *threads, bool to_staging) {
  array_span *spans = memory_new(array_span, self->part_count);
  for (dtype type = 0; type < DTYPE_COUNT; type++) {
    size_t count = 0;
    char *place = self->staging;
    for (const payload_part *part = self->parts; part < self->parts + self->part_count; part++) {
      if (part->type == type) {
        spans[count++] = to_staging ? (array_span){place, part->data, part->elements}
                                    : (array_span){part->data, place, part->elements};
      }
      place += (size_t)part->elements * dtype_size(self->type);
    }
    arrays_cast(threads, spans, count, to_staging ? self->type : type,
                to_staging ? type : self->type);
  }
  free(spans);
}

rpc_data payload_room(const payload *self) { return (rpc_data){self->pieces, self->piece_count}; }

rpc_data payload_pack(const payload *self, pool *threads) {
  if (self->staging) cast_parts(self, threads, true);
  return payload_room(self);
}

void payload_deliver(const payload *self, pool *threads) {
  if (self->staging) cast_parts(self, threads, false);
}

uint64_t payload_fingerprint(const payload *self) {
  XXH64_state_t hash;
  XXH64_reset(&hash, self->type);
  for (size_t i = 0; i < self->name_count; i++) {
    XXH64_update(&hash, self->names[i], strlen(self->names[i]) + 1);
  }
  for (size_t i = 0; i < self->piece_count; i++) {
    XXH64_update(&hash, self->pieces[i].iov_base, self->pieces[i].iov_len);
  }
  return XXH64_digest(&hash);
}

void payload_clear(payload *self) {
  wp_free(self->staging);
  free(self->parts);
  free((void *)self->names);
  free(self->pieces);
  *self = (payload){0};
}
