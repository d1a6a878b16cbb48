// Which of a piece's keys each query sees.
#ifndef KERNELS_CPU_ATTENTION_MASK_H
#define KERNELS_CPU_ATTENTION_MASK_H

#include "kernels/cpu/attention_head.h"

// Up to LANES queries of a piece, whose keys count from the piece's first. Lanes past the piece's
// end compute on what the memory holds, and nothing reads them.
typedef struct column {
  int64_t query;   // the first
  int64_t offset;  // in a row of scores
  int count;
  int64_t keys;  // the piece's
  span seen;     // keys that any of them sees
  span common;   // keys that all of them see, up to the first query's own, in the piece or not
  masks firsts;  // the first key that each sees
} column;

VECTOR_INLINE column column_at(const head *self, piece part, int64_t query) {
  column made = {.query = query,
                 .offset = query - part.queries.start,
                 .count = (int)MINIMUM(LANES, part.queries.end - query),
                 .keys = span_length(part.keys)};
  for (int lane = 0; lane < made.count; lane++) {
    made.firsts[lane] = (int32_t)MAXIMUM(0, first_key(self, query + lane) - part.keys.start);
  }
  int64_t own = self->cached + query - part.keys.start;
  made.seen.start = MINIMUM(made.firsts[0], made.keys);
  made.seen.end = MAXIMUM(made.seen.start, MINIMUM(own + made.count, made.keys));
  made.common = (span){first_key(self, query + made.count - 1) - part.keys.start, own + 1};
  return made;
}

// x in the lanes whose query sees this key, else `hidden`.
VECTOR_INLINE floats mask(floats x, const column *lanes, int64_t key, float hidden) {
  if (key >= lanes->common.start && key < lanes->common.end) return x;
  masks visible = (vector_lane_numbers() > (int32_t)(key - lanes->common.end)) &
                  (lanes->firsts <= (int32_t)key);
  return vector_select(visible, x, vector_fill(hidden));
}

VECTOR_INLINE void clear_keys(dtype type, matrix target, const column *lanes, span keys) {
  for (int64_t key = keys.start; key < keys.end; key++) {
    vector_store(target.data, type, key * target.row_stride + lanes->offset, LANES, vector_fill(0));
  }
}

VECTOR_INLINE void clear_unseen(dtype type, matrix target, const column *lanes) {
  clear_keys(type, target, lanes, (span){0, lanes->seen.start});
  clear_keys(type, target, lanes, (span){lanes->seen.end, lanes->keys});
}

#endif
