// Text from a trained model whose tokens are bytes.
#ifndef SERVICES_WORKER_MODELS_SAMPLE_H
#define SERVICES_WORKER_MODELS_SAMPLE_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/status.h"

typedef struct sample_options {
  const char *folder;  // the model
  const uint8_t *prompt;
  size_t prompt_size;  // at least 1
  double temperature;  // 0 always takes the likeliest byte
  uint64_t seed;
  double max_seconds;  // it ends early after this long; 0 for no limit
} sample_options;

// Continues the prompt, on the CPU, with up to *size bytes, and sets *size to their number.
bool sample_text(const sample_options *options, uint8_t *text, size_t *size, status *error);

#endif
