// The memory's limit: reading and rewriting arrays with one addition an element.
#include <stdint.h>

#include "services/base/clock.h"
#include "services/base/pool.h"

enum { TASK_ELEMENTS = 1 << 16, LINE_ELEMENTS = 16 };

typedef struct sweep {
  float *data;
  int64_t stream_elements;
  int streams, prefetch_elements;
} sweep;

__attribute__((target_clones("avx512f", "avx2", "default"))) static void sweep_task(void *context,
                                                                                    int64_t task) {
  const sweep self = *(const sweep *)context;
  for (int64_t i = task * TASK_ELEMENTS; i < (task + 1) * TASK_ELEMENTS; i += LINE_ELEMENTS) {
    for (int stream = 0; stream < self.streams; stream++) {
      float *line = self.data + stream * self.stream_elements + i;
      if (self.prefetch_elements) __builtin_prefetch(line + self.prefetch_elements);
      for (int k = 0; k < LINE_ELEMENTS; k++) line[k] += 1;
    }
  }
}

// Bytes read and written a second, going through `streams` parts of `data` side by side.
__attribute__((visibility("default"))) double bandwidth_measure(float *data, int64_t elements,
                                                                int streams, int prefetch_elements,
                                                                int threads) {
  int64_t tasks = (elements - prefetch_elements) / streams / TASK_ELEMENTS;
  sweep all = {data, tasks * TASK_ELEMENTS, streams, prefetch_elements};
  pool *helpers = pool_create(threads);
  double start = clock_seconds();
  pool_run(helpers, tasks, sweep_task, &all);
  double seconds = clock_seconds() - start;
  pool_destroy(helpers);
  return 2.0 * sizeof(float) * (double)(all.stream_elements * streams) / seconds;
}
