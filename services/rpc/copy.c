#include "services/rpc/copy.h"

#include <stdlib.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"

static void copy(pool *threads, rpc_data pieces, char *run, bool into_run) {
  array_span *spans = memory_new(array_span, pieces.count);
  size_t count = 0;
  for (size_t i = 0; i < pieces.count; run += pieces.pieces[i++].iov_len) {
    char *piece = pieces.pieces[i].iov_base;
    if (piece == run) continue;
    int64_t halves = (int64_t)(pieces.pieces[i].iov_len / dtype_size(DTYPE_BF16));
    spans[count++] = into_run ? (array_span){run, piece, halves} : (array_span){piece, run, halves};
  }
  arrays_cast(threads, spans, count, DTYPE_BF16, DTYPE_BF16);
  free(spans);
}

void rpc_gather(pool *threads, void *run, rpc_data pieces) { copy(threads, pieces, run, true); }

void rpc_scatter(pool *threads, rpc_data pieces, const void *run) {
  copy(threads, pieces, (char *)run, false);
}
