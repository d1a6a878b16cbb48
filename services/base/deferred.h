// Libraries that are loaded when they are first needed, since each would add milliseconds to every
// start of the program. tools/package/libraries.py lists them too.
#ifndef SERVICES_BASE_DEFERRED_H
#define SERVICES_BASE_DEFERRED_H

#include <stdatomic.h>

#include "services/base/status.h"

typedef struct deferred_function {
  const char *name;
  void **address;
} deferred_function;

typedef struct deferred_library {
  const char *stem;  // the file is libSTEM.so.MAJOR, or in a package libweighpoint_STEM.so
  int major;
  const deferred_function *functions;  // ends with {NULL}
  atomic_bool is_loaded;
} deferred_library;

// Fills in the functions' addresses, once. Any thread may call it, also again after a failure.
bool deferred_load(deferred_library *self, status *error);

#endif
