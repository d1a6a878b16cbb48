#include "kernels/update/arrays.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/update/blocks.h"
#include "kernels/update/loops.h"
#include "services/base/memory.h"

typedef struct transfer {
  const array_span *spans;
  dtype target_type, source_type;
  bool stream;
} transfer;

static array_span span_of(const transfer *self, const block *part) {
  const array_span *whole = &self->spans[part->array];
  return (array_span){element_at(whole->target, self->target_type, part->start),
                      element_at(whole->source, self->source_type, part->start), part->count};
}

static void cast_block(void *context, const block *part) {
  const transfer *self = context;
  array_span span = span_of(self, part);
  if (span.source) {
    loops_current()->cast(span.target, self->target_type, span.source, self->source_type,
                          span.count, self->stream);
  } else if (span.target) {
    memset(span.target, 0, (size_t)span.count * dtype_size(self->target_type));
  }
}

static void add_block(void *context, const block *part) {
  const transfer *self = context;
  array_span span = span_of(self, part);
  if (span.source) loops_current()->add(span.target, span.source, self->source_type, span.count);
}

static void run_transfer(pool *threads, transfer self, size_t span_count, block_task *task) {
  int64_t *offsets = memory_new(int64_t, span_count + 1);
  for (size_t i = 0; i < span_count; i++) offsets[i + 1] = offsets[i] + self.spans[i].count;
  self.stream = offsets[span_count] >= STREAMING_ELEMENTS;
  blocks_run(threads, offsets, span_count, task, &self);
  free(offsets);
}

void arrays_cast(pool *threads, const array_span *spans, size_t span_count, dtype target_type,
                 dtype source_type) {
  run_transfer(threads, (transfer){spans, target_type, source_type}, span_count, cast_block);
}

void arrays_add(pool *threads, const array_span *spans, size_t span_count, dtype source_type) {
  run_transfer(threads, (transfer){spans, DTYPE_FP32, source_type}, span_count, add_block);
}
