// A file of weights; or, if it begins with a brace, an index and after a NUL its one shard.
#include <assert.h>
#include <string.h>

#include "services/base/safetensors.h"
#include "tests/fuzz/input.h"

static void read_all(safetensors *files) {
  for (size_t i = 0; i < files->tensors.count; i++) {
    const layout_tensor *tensor = &files->tensors.tensors[i];
    dtype type;
    const void *values = safetensors_values(files, tensor, &type, &(status){0});
    size_t size = files->entries[i].size;
    assert(!values || size == (size_t)tensor->elements * dtype_size(type));
    assert(!values || !size || !memcmp(values, files->entries[i].bytes, size));
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *end = size && *data == '{' ? memchr(data, 0, size) : NULL;
  size_t skipped = end ? (size_t)(end - data) + 1 : 0;
  if (end) input_save((input){data, skipped - 1}, "model.safetensors.index.json");
  const char *file = input_save((input){data + skipped, size - skipped}, "shard");
  safetensors files;
  if (!safetensors_open(&files, end ? input_folder() : file, &(status){0})) return 0;
  read_all(&files);
  safetensors_close(&files);
  return 0;
}
