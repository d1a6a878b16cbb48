// A job's file, and after a NUL one override.
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/job/job.h"
#include "services/worker/job/job_document.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *end = memchr(data, 0, size);
  size_t length = end ? (size_t)(end - data) : size;
  const char *path = input_save((input){data, length}, "job.yaml");
  char *override = end ? memory_format("%.*s", (int)(size - length - 1), end + 1) : NULL;
  size_t count = override != NULL;
  status error;
  json_t *document = job_document_read(path, &override, count, &error);
  // A path would be opened, or fetched from the hub.
  if (document && !keys_lookup(document, "model.path")) {
    job plan = {0};
    job_read(path, &override, count, &plan, &error);
    job_clear(&plan);
  }
  json_decref(document);
  free(override);
  return 0;
}
