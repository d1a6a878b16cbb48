// What the fuzz targets share. Each defines libFuzzer's entry, and aborts on a wrong result.
#ifndef TESTS_FUZZ_INPUT_H
#define TESTS_FUZZ_INPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/parameters.pb-c.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct input {
  const uint8_t *data;
  size_t size;
} input;

// These take from the front. Past the end there are zeros, or fewer bytes.
size_t input_number(input *self, int bytes);
input input_piece(input *self);  // behind its size in two bytes

// Writes the bytes to a file of that name in a scratch folder, and returns its path.
const char *input_save(input content, const char *name);
const char *input_folder(void);

// Whether its tensors take little memory and time. Larger ones are refused or served, not parsed.
bool input_is_small(const PbDefinition *definition);

#endif
