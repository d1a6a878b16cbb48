// A token file, whose checksum is mended so that the checks behind it are reached.
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "services/base/memory.h"
#include "services/worker/data/token_file.h"
#include "tests/fuzz/input.h"

enum { HEADER_BYTES = 48, VOCABULARY = 1000 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint8_t *mended = memory_copy(data, size);
  if (size >= HEADER_BYTES) {
    uint64_t checksum = XXH3_64bits(data + HEADER_BYTES, size - HEADER_BYTES);
    memcpy(mended + HEADER_BYTES - sizeof checksum, &checksum, sizeof checksum);
  }
  const char *path = input_save((input){mended, size}, "tokens");
  free(mended);
  token_file file;
  if (!token_file_open(&file, path, &(token_model){0, VOCABULARY}, &(status){0})) return 0;
  for (int64_t i = 0; i < file.examples; i++) {
    assert(file.starts[i] < file.starts[i + 1] && (file.words[file.starts[i]] & TOKEN_FIRST));
    assert((file.words[file.starts[i + 1] - 1] & TOKEN_ID) < VOCABULARY);
  }
  token_file_close(&file);
  return 0;
}
