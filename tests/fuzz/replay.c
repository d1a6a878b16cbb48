// Gives a fuzz target the files that are named, whole and cut off at many lengths.
#include <stdio.h>
#include <stdlib.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "tests/fuzz/input.h"

enum { CUTS = 16 };

int main(int count, char **paths) {
  for (int i = 1; i < count; i++) {
    status error;
    buffer *seed = files_map(paths[i], &error);
    puts(seed ? paths[i] : error.message);
    if (!seed) return EXIT_FAILURE;
    for (size_t cut = 1; cut <= CUTS; cut++) {
      size_t size = seed->size * cut / CUTS;
      uint8_t *exact = memory_copy(seed->data, size);  // so that a sanitizer sees its end
      LLVMFuzzerTestOneInput(exact, size);
      free(exact);
    }
    buffer_release(seed);
  }
  return count > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
