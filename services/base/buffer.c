#include "services/base/buffer.h"

#include <math.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "services/base/clock.h"
#include "services/base/memory.h"

enum {
  ALIGNMENT = 64,
  PAGE_BYTES = 4096,
  LARGE_BYTES = 256 << 10,
  CHECKED_BYTES = 16 << 20,
  MAX_SPARES = 64
};

typedef enum origin { ORIGIN_HEAP, ORIGIN_PAGES, ORIGIN_ADOPTED } origin;

typedef struct block {
  buffer public;
  atomic_int references;
  origin origin;
  double released_at;
  uint64_t kept_in;  // the last round in which buffer_keep chose this spare, or 0
} block;

static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static block *spares[MAX_SPARES];  // oldest first
static size_t spare_count, spare_bytes;
static _Atomic uint64_t round_number = 1;  // each buffer_trim begins the next
static atomic_size_t bytes_in_use;

static block *make_block(void *data, size_t size, origin from) {
  block *made = memory_new(block, 1);
  made->public = (buffer){.data = data, .size = size};
  made->references = 1;
  made->origin = from;
  return made;
}

static void destroy_block(block *doomed) {
  if (doomed->origin == ORIGIN_HEAP) {
    free(doomed->public.data);
  } else {
    munmap(doomed->public.data, doomed->public.size);
  }
  free(doomed);
}

static block *remove_spare(size_t index) {
  block *removed = spares[index];
  spare_count--;
  spare_bytes -= removed->public.size;
  for (size_t i = index; i < spare_count; i++) spares[i] = spares[i + 1];
  return removed;
}

static void append_spare(block *added) {
  added->released_at = clock_seconds();
  spares[spare_count++] = added;
  spare_bytes += added->public.size;
}

static void add_spare(block *added) {
  pthread_mutex_lock(&spares_lock);
  block *doomed = spare_count == MAX_SPARES ? remove_spare(0) : NULL;
  append_spare(added);
  pthread_mutex_unlock(&spares_lock);
  if (doomed) destroy_block(doomed);
}

static block *take_spare(size_t size) {
  block *found = NULL;
  pthread_mutex_lock(&spares_lock);
  for (size_t i = spare_count; i-- > 0 && !found;) {
    if (spares[i]->public.size == size) found = remove_spare(i);
  }
  pthread_mutex_unlock(&spares_lock);
  if (!found) return NULL;
  found->references = 1;
  found->kept_in = 0;
  return found;
}

// Linux grants a mapping that it cannot back, and kills the process when it is filled.
static bool fits_in_memory(size_t size) {
  FILE *file = fopen("/proc/meminfo", "re");
  if (!file) return true;
  size_t available_kib = 0;
  char line[128];
  while (fgets(line, sizeof line, file)) {
    char *value = strchr(line, ':');
    if (!strncmp(line, "MemAvailable:", 13) || !strncmp(line, "SwapFree:", 9)) {
      available_kib += strtoull(value + 1, NULL, 10);
    }
  }
  fclose(file);
  return size >> 10 <= available_kib;
}

static bool refuse(size_t size, status *error) {
  return status_fail(error, STATUS_EXHAUSTED, "out of memory: cannot allocate %.2f GB more",
                     (double)size / 1e9);
}

bool buffer_check_room(size_t size, status *error) {
  if (size < CHECKED_BYTES || fits_in_memory(size)) return true;
  buffer_trim(0);
  return fits_in_memory(size) || refuse(size, error);
}

static block *allocate(size_t size) {
  if (size < LARGE_BYTES) {
    void *data = aligned_alloc(ALIGNMENT, (size / ALIGNMENT + 1) * ALIGNMENT);
    return data ? make_block(data, size, ORIGIN_HEAP) : NULL;
  }
  void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return NULL;
  madvise(data, size, MADV_HUGEPAGE);
  return make_block(data, size, ORIGIN_PAGES);
}

buffer *buffer_create(size_t size, status *error) {
  block *made = size >= LARGE_BYTES ? take_spare(size) : NULL;
  if (!made && buffer_check_room(size, error)) made = allocate(size);
  if (!made) {
    refuse(size, error);
    return NULL;
  }
  bytes_in_use += size;
  return &made->public;
}

buffer *buffer_adopt_mapping(void *data, size_t size) {
  return &make_block(data, size, ORIGIN_ADOPTED)->public;
}

buffer *buffer_retain(buffer *self) {
  atomic_fetch_add(&((block *)self)->references, 1);
  return self;
}

void buffer_release(buffer *self) {
  block *released = (block *)self;
  if (!released || atomic_fetch_sub(&released->references, 1) > 1) return;
  if (released->origin != ORIGIN_ADOPTED) bytes_in_use -= self->size;
  (released->origin == ORIGIN_PAGES ? add_spare : destroy_block)(released);
}

bool buffer_is_exclusive(const buffer *self) {
  return atomic_load(&((const block *)self)->references) == 1;
}

size_t buffer_bytes_in_use(void) { return bytes_in_use; }

static void trim(double cutoff, size_t total_bytes) {
  for (;;) {
    pthread_mutex_lock(&spares_lock);
    bool is_due = spare_count &&
                  (spares[0]->released_at <= cutoff || bytes_in_use + spare_bytes > total_bytes);
    block *doomed = is_due ? remove_spare(0) : NULL;
    pthread_mutex_unlock(&spares_lock);
    if (!doomed) return;
    destroy_block(doomed);
  }
}

void buffer_trim(double idle_seconds) {
  round_number++;
  trim(clock_seconds() - idle_seconds, SIZE_MAX);
}

void buffer_trim_to(size_t total_bytes) { trim(-INFINITY, total_bytes); }

void buffer_prepare(size_t size, size_t total_bytes) {
  if (size < LARGE_BYTES) return;
  pthread_mutex_lock(&spares_lock);
  bool has_room = bytes_in_use + spare_bytes + size <= total_bytes && spare_count < MAX_SPARES;
  pthread_mutex_unlock(&spares_lock);
  block *made = has_room && fits_in_memory(2 * size) ? allocate(size) : NULL;
  if (!made) return;
  // What is in use may grow meanwhile, and comes first.
  size_t done = 0;
  for (; done < size && bytes_in_use + size <= total_bytes; done += PAGE_BYTES) {
    ((volatile char *)made->public.data)[done] = 0;
  }
  (done < size ? destroy_block : add_spare)(made);
  buffer_trim_to(total_bytes);
}

// Each call of a round gets another one, and each round the same ones: taking turns would keep all
// of that size for ever. `spare_count` if there is none.
static size_t choose_to_keep(size_t size) {
  size_t oldest = spare_count;
  for (size_t i = 0; i < spare_count; i++) {
    if (spares[i]->public.size != size || spares[i]->kept_in == round_number) continue;
    if (spares[i]->kept_in) return i;
    oldest = MINIMUM(oldest, i);
  }
  return oldest;
}

void buffer_keep(size_t size) {
  pthread_mutex_lock(&spares_lock);
  size_t index = choose_to_keep(size);
  bool is_found = index < spare_count;
  if (is_found) {
    spares[index]->kept_in = round_number;
    append_spare(remove_spare(index));
  }
  pthread_mutex_unlock(&spares_lock);
  status shortage;
  if (is_found) buffer_check_room(size, &shortage);
}
