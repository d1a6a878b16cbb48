#include "services/rpc/copy.h"

#include <emmintrin.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

enum { CACHE_LINE_BYTES = 64, CACHED_BYTES = 8 << 20, TASK_BYTES = 512 << 10 };
enum { LEAST_STREAMED_BYTES = 2048 };  // less does not repay the fence

static void copy_around_cache(char *to, const char *from, size_t size) {
  size_t head = -(uintptr_t)to % CACHE_LINE_BYTES;
  size_t end = head + (size - head) / CACHE_LINE_BYTES * CACHE_LINE_BYTES;
  memcpy(to, from, head);
  for (size_t i = head; i < end; i += sizeof(__m128i)) {
    _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
  }
  memcpy(to + end, from + end, size - end);
  _mm_sfence();
}

void rpc_copy_part(void *target, const void *source, size_t size, size_t whole_size) {
  if (whole_size > CACHED_BYTES && size >= LEAST_STREAMED_BYTES) {
    copy_around_cache(target, source, size);
  } else {
    memcpy(target, source, size);
  }
}

// Where a task's share of the run begins.
typedef struct task_start {
  const struct iovec *piece;
  size_t offset;
} task_start;

typedef enum copy_action { GATHER, SCATTER, COMPARE } copy_action;

typedef struct copy_job {
  copy_action action;
  char *run;
  size_t size;
  const task_start *starts;
  atomic_bool differs;
} copy_job;

static void copy_task(void *context, int64_t index) {
  copy_job *job = context;
  task_start at = job->starts[index];
  size_t done = (size_t)index * TASK_BYTES;
  for (size_t end = MINIMUM(done + TASK_BYTES, job->size); done < end; at.piece++, at.offset = 0) {
    size_t size = MINIMUM(at.piece->iov_len - at.offset, end - done);
    if (size == 0) continue;
    char *piece = (char *)at.piece->iov_base + at.offset;
    char *run = job->run + done;
    done += size;
    if (piece == run) continue;
    // The run is for another process, in whose cache its lines are likely to be.
    if (job->action == GATHER) rpc_copy_part(run, piece, size, SIZE_MAX);
    if (job->action == SCATTER) rpc_copy_part(piece, run, size, job->size);
    if (job->action == COMPARE && memcmp(piece, run, size) != 0) job->differs = true;
  }
}

// False if a comparison has found a difference.
static bool apply(pool *threads, rpc_data pieces, char *run, copy_action action) {
  if (pieces.count == 1 && pieces.pieces->iov_base == run) return true;
  size_t size = rpc_data_size(pieces);
  task_start *starts = memory_new(task_start, size / TASK_BYTES + 1);
  size_t count = 0;
  for (size_t i = 0, begin = 0; i < pieces.count; begin += pieces.pieces[i++].iov_len) {
    for (; count * TASK_BYTES < begin + pieces.pieces[i].iov_len; count++) {
      starts[count] = (task_start){&pieces.pieces[i], count * TASK_BYTES - begin};
    }
  }
  copy_job job = {action, run, size, starts};
  pool_run(threads, (int64_t)count, copy_task, &job);
  free(starts);
  return !job.differs;
}

void rpc_gather(pool *threads, void *run, rpc_data pieces) { apply(threads, pieces, run, GATHER); }

void rpc_scatter(pool *threads, rpc_data pieces, const void *run) {
  apply(threads, pieces, (char *)run, SCATTER);
}

bool rpc_match(pool *threads, rpc_data pieces, const void *run) {
  return apply(threads, pieces, (char *)run, COMPARE);
}
