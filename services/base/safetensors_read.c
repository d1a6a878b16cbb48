#include <stdlib.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/base/safetensors_format.h"

const safetensors_type safetensors_types[] = {
    [DTYPE_FP32] = {"F32", 32},
    [DTYPE_BF16] = {"BF16", 16},
    [DTYPE_FP16] = {"F16", 16},
    {"F64", 64},
    {"C64", 64},
    {"I64", 64},
    {"U64", 64},
    {"I32", 32},
    {"U32", 32},
    {"I16", 16},
    {"U16", 16},
    {"I8", 8},
    {"U8", 8},
    {"BOOL", 8},
    {"F8_E4M3", 8},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F4", 4},
    {0},
};

// A tensor as the header describes it.
typedef struct description {
  const char *name;
  const safetensors_type *type;
  tensor_shape shape;
  json_int_t begin, end;  // in the bytes after the header
} description;

static bool parse_shape(const json_t *sizes, tensor_shape *shape, status *error) {
  int64_t values[LAYOUT_MAX_RANK] = {0};
  bool whole = json_is_array(sizes);
  for (size_t i = 0; i < MINIMUM(json_array_size(sizes), (size_t)LAYOUT_MAX_RANK); i++) {
    whole = whole && json_is_integer(json_array_get(sizes, i));
    values[i] = json_integer_value(json_array_get(sizes, i));
  }
  if (!whole) return status_fail(error, STATUS_INVALID, "its shape is not a list of whole numbers");
  return shape_from_sizes(values, json_array_size(sizes), shape, error);
}

static bool parse_description(json_t *fields, description *result, status *error) {
  const char *type_name;
  json_t *sizes;
  json_error_t cause;
  if (json_unpack_ex(fields, &cause, 0, "{s:s, s:o, s:[II!]}", "dtype", &type_name, "shape", &sizes,
                     "data_offsets", &result->begin, &result->end)) {
    return status_fail(error, STATUS_INVALID, "it needs a dtype, a shape and two data_offsets (%s)",
                       cause.text);
  }
  for (result->type = safetensors_types; result->type->name; result->type++) {
    if (!strcmp(result->type->name, type_name)) return parse_shape(sizes, &result->shape, error);
  }
  return status_fail(error, STATUS_INVALID, "its type '%.40s' is unknown", type_name);
}

static int compare_places(const void *left, const void *right) {
  const description *a = left, *b = right;
  if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
  if (a->end != b->end) return a->end < b->end ? -1 : 1;
  return strcmp(a->name, b->name);
}

// Takes the tensor that must come at `*used` bytes into `data`.
static bool add_tensor(safetensors *self, const description *next, const buffer *data, size_t *used,
                       status *error) {
  size_t position = self->tensors.count;
  if (!layout_add(&self->tensors, next->name, next->shape, error)) return false;
  int64_t bits = self->tensors.tensors[position].elements * next->type->bits;
  size_t size = (size_t)(bits / 8);
  if (next->begin != (json_int_t)*used) {
    return status_fail(error, STATUS_INVALID, "tensor '%s' starts at byte %lld and not at %zu",
                       next->name, next->begin, *used);
  }
  if (bits % 8 || next->end != next->begin + (json_int_t)size) {
    return status_fail(error, STATUS_INVALID,
                       "tensor '%s' is %s %s, which is not bytes %zu to %lld", next->name,
                       next->type->name, shape_format(&next->shape).text, *used, next->end);
  }
  if (size > data->size - *used) {
    return status_fail(error, STATUS_INVALID, "it is cut short in tensor '%s'", next->name);
  }
  memory_append(self->entries, position) =
      (safetensors_entry){.type_name = next->type->name,
                          .type = (dtype)MINIMUM(next->type - safetensors_types, DTYPE_COUNT),
                          .bytes = (const char *)data->data + *used,
                          .size = size};
  *used += size;
  return true;
}

static bool add_tensors(safetensors *self, json_t *header, const buffer *data, size_t *used,
                        status *error) {
  json_object_del(header, SAFETENSORS_METADATA);
  description *all = memory_new(description, json_object_size(header));
  size_t count = 0;
  bool ok = true;
  const char *name;
  json_t *fields;
  json_object_foreach(header, name, fields) {
    all[count].name = name;
    ok = parse_description(fields, &all[count++], error) || status_wrap(error, "tensor '%s'", name);
    if (!ok) break;
  }
  qsort(all, count, sizeof *all, compare_places);
  for (size_t i = 0; ok && i < count; i++) ok = add_tensor(self, &all[i], data, used, error);
  free(all);
  return ok;
}

static json_t *parse_object(const char *text, size_t size, size_t flags, status *error) {
  json_error_t cause;
  json_t *object = json_loadb(text, size, flags, &cause);
  if (json_is_object(object)) return object;
  if (object) {
    status_set(error, STATUS_INVALID, "it is not a JSON object");
  } else {
    status_set(error, STATUS_INVALID, "invalid JSON in line %d: %s", cause.line, cause.text);
  }
  json_decref(object);
  return NULL;
}

static bool parse_file(safetensors *self, const buffer *file, bool may_go_on, status *error) {
  static const char pointer_start[] = "version https://git-lfs";
  char *bytes = file->data;
  if (file->size >= sizeof pointer_start && !memcmp(bytes, pointer_start, strlen(pointer_start))) {
    return status_fail(error, STATUS_INVALID, "it is a Git LFS pointer: run `git lfs pull`");
  }
  uint64_t length = UINT64_MAX;
  if (file->size >= sizeof length) memcpy(&length, bytes, sizeof length);
  if (length > SAFETENSORS_MAX_HEADER_BYTES || sizeof length + length > file->size) {
    return status_fail(error, STATUS_INVALID, "it is not a safetensors file, or it is cut short");
  }
  json_t *header = parse_object(bytes + sizeof length, length, JSON_REJECT_DUPLICATES, error);
  if (!header) return status_wrap(error, "its header");
  buffer data = {bytes + sizeof length + length, file->size - sizeof length - length};
  size_t used = 0;
  bool ok = add_tensors(self, header, &data, &used, error);
  json_decref(header);
  if (!ok || may_go_on || used == data.size) return ok;
  return status_fail(error, STATUS_INVALID, "%zu bytes follow its last tensor", data.size - used);
}

static bool add_file(safetensors *self, const char *path, status *error) {
  buffer *file = files_map(path, error);
  if (!file) return false;
  memory_append(self->buffers, self->buffer_count) = file;
  return parse_file(self, file, false, error) || status_wrap(error, "cannot read '%s'", path);
}

static bool add_file_in(safetensors *self, const char *folder, const char *name, status *error) {
  char *path = memory_format("%s/%s", folder, name);
  bool ok = add_file(self, path, error);
  free(path);
  return ok;
}

static int compare_names(const void *a, const void *b) {
  return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

// `shards` has room for one name a tensor.
static bool add_shards(safetensors *self, const char *folder, json_t *map, const char **shards,
                       status *error) {
  size_t count = 0;
  const char *tensor;
  json_t *value;
  json_object_foreach(map, tensor, value) {
    const char *shard = shards[count++] = json_string_value(value);
    if (shard && !strchr(shard, '/')) continue;
    return status_fail(error, STATUS_INVALID,
                       "the index in '%s' must give tensor '%s' a file name with no folder in it",
                       folder, tensor);
  }
  qsort((void *)shards, count, sizeof *shards, compare_names);
  for (size_t i = 0; i < count; i++) {
    bool seen = i > 0 && !strcmp(shards[i], shards[i - 1]);
    if (!seen && !add_file_in(self, folder, shards[i], error)) return false;
  }
  json_object_foreach(map, tensor, value) {
    if (layout_find(&self->tensors, tensor)) continue;
    return status_fail(error, STATUS_INVALID,
                       "'%s/%s' lacks tensor '%s', which the index puts there", folder,
                       json_string_value(value), tensor);
  }
  return true;
}

static bool add_indexed(safetensors *self, const char *folder, status *error) {
  json_t *index = safetensors_load_json(folder, SAFETENSORS_INDEX_FILE, error);
  if (!index) return false;
  json_t *map = json_object_get(index, "weight_map");
  const char **shards = memory_new(const char *, json_object_size(map));
  bool ok = json_is_object(map)
                ? add_shards(self, folder, map, shards, error)
                : status_fail(error, STATUS_INVALID, "the index in '%s' has no weight_map", folder);
  free((void *)shards);
  json_decref(index);
  return ok;
}

static bool add_path(safetensors *self, const char *path, status *error) {
  if (!safetensors_folder_has(path, ".")) return add_file(self, path, error);
  if (safetensors_folder_has(path, SAFETENSORS_SINGLE_FILE)) {
    return add_file_in(self, path, SAFETENSORS_SINGLE_FILE, error);
  }
  if (safetensors_folder_has(path, SAFETENSORS_INDEX_FILE)) return add_indexed(self, path, error);
  bool pickled = safetensors_folder_has(path, "pytorch_model.bin");
  return status_fail(error, STATUS_NOT_FOUND,
                     "'%s' has neither " SAFETENSORS_SINGLE_FILE " nor " SAFETENSORS_INDEX_FILE
                     "%s",
                     path, pickled ? "; save its pytorch_model.bin again as safetensors" : "");
}

bool safetensors_open(safetensors *self, const char *path, status *error) {
  *self = (safetensors){0};
  if (add_path(self, path, error)) return true;
  safetensors_close(self);
  return false;
}

bool safetensors_parse(safetensors *self, buffer bytes, status *error) {
  *self = (safetensors){0};
  if (parse_file(self, &bytes, true, error)) return true;
  safetensors_close(self);
  return false;
}

void safetensors_close(safetensors *self) {
  for (size_t i = 0; i < self->buffer_count; i++) buffer_release(self->buffers[i]);
  free((void *)self->buffers);
  free(self->entries);
  layout_clear(&self->tensors);
  *self = (safetensors){0};
}

const void *safetensors_values(safetensors *self, const layout_tensor *tensor, dtype *type,
                               status *error) {
  safetensors_entry *entry = &self->entries[tensor - self->tensors.tensors];
  if (entry->type == DTYPE_COUNT) {
    status_set(error, STATUS_UNSUPPORTED, "tensor '%s' is %s, and not F32, BF16 or F16",
               tensor->name, entry->type_name);
    return NULL;
  }
  *type = entry->type;
  if ((uintptr_t)entry->bytes % dtype_size(entry->type)) {
    buffer *copy = buffer_create(entry->size, error);
    if (!copy) return NULL;
    memory_append(self->buffers, self->buffer_count) = copy;
    entry->bytes = memcpy(copy->data, entry->bytes, entry->size);
  }
  return entry->bytes;
}

json_t *safetensors_load_json(const char *folder, const char *name, status *error) {
  char *path = memory_format("%s/%s", folder, name);
  buffer *text = files_map(path, error);
  json_t *object = text ? parse_object(text->data, text->size, 0, error) : NULL;
  if (text && !object) status_add_context(error, "cannot read '%s'", path);
  buffer_release(text);
  free(path);
  return object;
}

bool safetensors_folder_has(const char *folder, const char *name) {
  char *path = memory_format("%s/%s", folder, name);
  bool found = files_exist(path);
  free(path);
  return found;
}
