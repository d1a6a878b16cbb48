// The types in which tensors travel and are computed.
#ifndef SERVICES_BASE_DTYPE_H
#define SERVICES_BASE_DTYPE_H

#include <stddef.h>

// The values are those of the API's Dtype.
typedef enum dtype { DTYPE_FP32, DTYPE_BF16, DTYPE_FP16, DTYPE_COUNT } dtype;

static inline size_t dtype_size(dtype type) { return type == DTYPE_FP32 ? 4 : 2; }

static inline const char *dtype_name(dtype type) {
  if (type == DTYPE_FP32) return "fp32";
  return type == DTYPE_BF16 ? "bf16" : "fp16";
}

#endif
