// A growing list of "dotted.key=value" words. It starts as {0} and owns them.
#ifndef SERVICES_CLI_OVERRIDES_H
#define SERVICES_CLI_OVERRIDES_H

#include <stdlib.h>

#include "services/base/memory.h"

typedef struct overrides {
  char **words;
  size_t count;
} overrides;

#define overrides_add(self, ...) \
  (memory_append((self)->words, (self)->count) = memory_format(__VA_ARGS__))

static inline void overrides_clear(overrides *self) {
  for (size_t i = 0; i < self->count; i++) free(self->words[i]);
  free((void *)self->words);
  *self = (overrides){0};
}

#endif
