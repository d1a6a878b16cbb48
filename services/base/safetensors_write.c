#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/base/safetensors_format.h"

enum { STRETCH_BYTES = 8 << 20, PIECE_BYTES = 2 << 20 };

// The tensors [first, end) of the content, which go in one file.
typedef struct shard {
  size_t first, end;
  char *path;
} shard;

static dtype type_of(const safetensors_content *content, size_t index) {
  return content->types ? content->types[index] : content->type;
}

static const safetensors_entry *copy_of(const safetensors_content *content, size_t index) {
  return content->copied ? content->copied[index] : NULL;
}

static json_int_t bytes_of(const safetensors_content *content, size_t index) {
  if (copy_of(content, index)) return (json_int_t)copy_of(content, index)->size;
  return content->tensors->tensors[index].elements *
         (json_int_t)dtype_size(type_of(content, index));
}

static json_t *describe(const safetensors_content *content, size_t index, json_int_t begin) {
  const layout_tensor *tensor = &content->tensors->tensors[index];
  json_t *shape = json_array();
  for (int i = 0; i < tensor->shape.rank; i++) {
    json_array_append_new(shape, json_integer(tensor->shape.sizes[i]));
  }
  const safetensors_entry *copy = copy_of(content, index);
  const char *type = copy ? copy->type_name : safetensors_types[type_of(content, index)].name;
  return json_pack("{s:s, s:o, s:[II]}", "dtype", type, "shape", shape, "data_offsets", begin,
                   begin + bytes_of(content, index));
}

static bool write_header(int descriptor, const safetensors_content *content, const shard *file,
                         status *error) {
  const layout_tensor *tensors = content->tensors->tensors;
  json_t *header = json_pack("{s:{s:s}}", SAFETENSORS_METADATA, "format", "pt");
  json_int_t begin = 0;
  for (size_t i = file->first; i < file->end; i++) {
    json_object_set_new(header, tensors[i].name, describe(content, i, begin));
    begin += bytes_of(content, i);
  }
  char *bare = json_dumps(header, JSON_COMPACT);
  json_decref(header);
  uint64_t length = (strlen(bare) + 7) / 8 * 8;
  char *text = memory_format("%s       ", bare);  // the padding aligns the tensors
  free(bare);
  bool ok = length <= SAFETENSORS_MAX_HEADER_BYTES
                ? files_write_all(descriptor, &length, sizeof length, file->path, error) &&
                      files_write_all(descriptor, text, length, file->path, error)
                : status_fail(error, STATUS_EXHAUSTED, "too many tensors for '%s'", file->path);
  free(text);
  return ok;
}

static bool sync_with_folder(int descriptor, const char *path, status *error) {
  if (fsync(descriptor)) return status_fail_errno(error, "cannot write '%s'", path);
  return files_sync_name(path, error);
}

// The disk begins on each stretch while the next is copied, which leaves little for the sync.
static bool write_behind(int descriptor, const char *bytes, size_t size, size_t *unstarted,
                         const char *path, status *error) {
  for (size_t done = 0, part; done < size; done += part) {
    part = MINIMUM(size - done, STRETCH_BYTES - *unstarted);
    if (!files_write_all(descriptor, bytes + done, part, path, error)) return false;
    *unstarted = (*unstarted + part) % STRETCH_BYTES;
    if (!*unstarted) sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  return true;
}

static bool write_tensors(int descriptor, const safetensors_content *content, const shard *file,
                          status *error) {
  bool ok = true;
  for (size_t i = file->first, unstarted = 0; ok && i < file->end; i++) {
    const safetensors_entry *copy = copy_of(content, i);
    const void *values = copy ? copy->bytes : NULL;
    ok = (copy ||
          content->source(content->context, &content->tensors->tensors[i], &values, error)) &&
         write_behind(descriptor, values, (size_t)bytes_of(content, i), &unstarted, file->path,
                      error);
  }
  return ok;
}

static bool write_stream(int descriptor, const safetensors_content *content, const shard *file,
                         status *error) {
  size_t left = 0;
  for (size_t i = file->first; i < file->end; i++) left += (size_t)bytes_of(content, i);
  buffer *room = buffer_create(MINIMUM(left, (size_t)PIECE_BYTES), error);
  bool ok = room != NULL;
  for (size_t unstarted = 0; ok && left;) {
    buffer piece = {room->data, MINIMUM(left, room->size)};
    ok = content->stream(content->context, piece, error) &&
         write_behind(descriptor, piece.data, piece.size, &unstarted, file->path, error);
    left -= piece.size;
  }
  buffer_release(room);
  return ok;
}

static bool write_shard(const safetensors_content *content, const shard *file, status *error) {
  if (layout_find(content->tensors, SAFETENSORS_METADATA)) {
    return status_fail(error, STATUS_INVALID,
                       "safetensors allows no tensor named '" SAFETENSORS_METADATA "'");
  }
  int descriptor = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return status_fail_errno(error, "cannot write '%s'", file->path);
  bool ok = write_header(descriptor, content, file, error) &&
            (content->source ? write_tensors : write_stream)(descriptor, content, file, error) &&
            sync_with_folder(descriptor, file->path, error);
  close(descriptor);
  if (!ok) unlink(file->path);
  return ok;
}

bool safetensors_write_file(const char *path, const safetensors_content *content, status *error) {
  shard whole = {.end = content->tensors->count, .path = (char *)path};
  return write_shard(content, &whole, error);
}

static shard *plan_shards(const char *folder, const safetensors_content *content,
                          uint64_t shard_bytes, size_t *count) {
  shard *shards = NULL;
  memory_append(shards, *count) = (shard){0};
  uint64_t filled = 0;
  for (size_t i = 0; i < content->tensors->count; i++) {
    uint64_t size = (uint64_t)bytes_of(content, i);
    if (i > 0 && filled + size > shard_bytes) {
      memory_append(shards, *count) = (shard){.first = i};
      filled = 0;
    }
    filled += size;
    shards[*count - 1].end = i + 1;
  }
  for (size_t i = 0; i < *count; i++) {
    shards[i].path =
        *count == 1 ? memory_format("%s/" SAFETENSORS_SINGLE_FILE, folder)
                    : memory_format("%s/model-%05zu-of-%05zu.safetensors", folder, i + 1, *count);
  }
  return shards;
}

static json_t *make_index(const safetensors_content *content, const shard *shards, size_t count) {
  json_t *map = json_object();
  json_int_t total = 0;
  for (const shard *file = shards; file < shards + count; file++) {
    for (size_t i = file->first; i < file->end; i++) {
      json_object_set_new(map, content->tensors->tensors[i].name,
                          json_string(strrchr(file->path, '/') + 1));
      total += bytes_of(content, i);
    }
  }
  return json_pack("{s:{s:I}, s:o}", "metadata", "total_size", total, "weight_map", map);
}

bool safetensors_write_folder(const char *folder, const safetensors_content *content,
                              uint64_t shard_bytes, status *error) {
  if (!files_make_folder(folder, error)) return false;
  if (safetensors_folder_has(folder, SAFETENSORS_SINGLE_FILE) ||
      safetensors_folder_has(folder, SAFETENSORS_INDEX_FILE)) {
    return status_fail(error, STATUS_EXISTS, "'%s' already holds a model's weights", folder);
  }
  size_t count = 0;
  shard *shards = plan_shards(folder, content, shard_bytes, &count);
  size_t written = 0;
  while (written < count && write_shard(content, &shards[written], error)) written++;
  bool ok = written == count;
  if (ok && count > 1) {
    ok = safetensors_save_json(folder, SAFETENSORS_INDEX_FILE, make_index(content, shards, count),
                               error);
  }
  for (size_t i = 0; i < count; i++) {
    if (!ok && i < written) unlink(shards[i].path);
    free(shards[i].path);
  }
  free(shards);
  return ok;
}

bool safetensors_save_json(const char *folder, const char *name, json_t *object, status *error) {
  const size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(15);
  size_t length = json_dumpb(object, NULL, 0, flags);
  char *text = memory_new(char, length + 1);
  json_dumpb(object, text, length, flags);
  text[length] = '\n';
  char *path = memory_format("%s/%s", folder, name);
  bool ok = files_replace(path, text, length + 1, error);
  free(path);
  free(text);
  json_decref(object);
  return ok;
}
