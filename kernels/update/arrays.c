#include "kernels/update/arrays.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/update/blocks.h"
#include "kernels/update/loops.h"
#include "services/base/memory.h"

typedef struct transfer {
  const array_span *spans;
  dtype target_type, source_type;
  feed *feed;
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

static void want_block(void *context, const block *part) {
  const transfer *self = context;
  array_span span = span_of(self, part);
  self->feed->want(self->feed, span.target, (size_t)span.count * dtype_size(self->target_type));
  self->feed->want(self->feed, span.source, (size_t)span.count * dtype_size(self->source_type));
}

bool arrays_run(pool *threads, const array_pass *pass, status *error) {
  size_t count = pass->span_count;
  int64_t *offsets = memory_new(int64_t, count + 1);
  for (size_t i = 0; i < count; i++) offsets[i + 1] = offsets[i] + pass->spans[i].count;
  transfer self = {pass->spans, pass->target_type, pass->source_type, pass->feed,
                   .stream = offsets[count] >= STREAMING_ELEMENTS};
  block_pass blocks = {offsets,    count, pass->adds ? add_block : cast_block,
                       want_block, &self, pass->feed};
  bool ok = blocks_run(threads, &blocks, error);
  free(offsets);
  return ok;
}

void arrays_cast(pool *threads, const array_span *spans, size_t span_count, dtype target_type,
                 dtype source_type) {
  arrays_run(threads, &(array_pass){spans, span_count, target_type, source_type}, NULL);
}
