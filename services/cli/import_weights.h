// The float tensors of a safetensors file or folder, as the data of a Create call.
#ifndef SERVICES_CLI_IMPORT_WEIGHTS_H
#define SERVICES_CLI_IMPORT_WEIGHTS_H

#include <sys/uio.h>

#include "services/base/safetensors.h"

typedef struct import_weights {
  layout tensors;
  dtype type;            // that of all the tensors, or fp32 if they differ
  struct iovec *pieces;  // [tensors.count]

  safetensors files;
  buffer *widened;  // for the tensors that are not of `type`; the others are sent from the files
} import_weights;

// Tensors of other types are refused, or with `skip_others` logged. Close it after a failure too.
bool import_weights_open(import_weights *self, const char *path, bool skip_others, status *error);
void import_weights_close(import_weights *self);

#endif
