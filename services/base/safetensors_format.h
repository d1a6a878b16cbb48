// What reading and writing share. A file is its header's length as 8 little-endian bytes, the
// header in JSON, and the tensors' bytes with no gaps.
#ifndef SERVICES_BASE_SAFETENSORS_FORMAT_H
#define SERVICES_BASE_SAFETENSORS_FORMAT_H

#include "services/base/dtype.h"

#define SAFETENSORS_SINGLE_FILE "model.safetensors"
#define SAFETENSORS_INDEX_FILE "model.safetensors.index.json"
#define SAFETENSORS_METADATA "__metadata__"

// The reference implementation reads no longer header.
enum { SAFETENSORS_MAX_HEADER_BYTES = 100 * 1000 * 1000 };

typedef struct safetensors_type {
  const char *name;
  int bits;
} safetensors_type;

// Starts with the dtypes, in their order, and ends with a NULL name.
extern const safetensors_type safetensors_types[];

#endif
