// Threaded passes over plain arrays. Results do not depend on the threads or the instruction set.
#ifndef KERNELS_UPDATE_ARRAYS_H
#define KERNELS_UPDATE_ARRAYS_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/dtype.h"
#include "services/base/feed.h"
#include "services/base/pool.h"

// `count` elements to move from one array to another. A NULL source stands for zeros.
typedef struct array_span {
  void *target;
  const void *source;
  int64_t count;
} array_span;

// target = source for each span, rounding to nearest. With equal types it copies.
void arrays_cast(pool *threads, const array_span *spans, size_t span_count, dtype target_type,
                 dtype source_type);

typedef struct array_pass {
  const array_span *spans;
  size_t span_count;
  dtype target_type, source_type;
  bool adds;   // target += source, for targets in fp32
  feed *feed;  // or NULL
} array_pass;

// The same in its general form. It fails only if the feed does.
bool arrays_run(pool *threads, const array_pass *pass, status *error);

#endif
