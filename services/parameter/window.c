#include "services/parameter/window.h"

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "services/base/thread.h"

// Pieces that are no longer wanted go when they are this many. Those that were written become one
// record, which has a price of its own, so a larger array has larger ones.
enum { IDLE_PIECES = 4, MOST_RECORD_PIECES = 16, RECORDS_IN_ARRAY = 32 };

enum { IS_WANTED = 1, IS_PRESENT = 2, IS_LEAVING = 4 };

typedef struct piece_list {
  size_t *items;
  size_t count;
} piece_list;

struct piece_window {
  paged *array;
  bool writes;
  void *mapping;
  char *address;     // in the mapping, at a huge page's start
  uint8_t *marks;    // by piece
  piece_list known;  // those that are wanted or present, and not leaving
  piece_list missing;

  // While there is a thread, it has the rest to itself.
  bool has_thread;
  pthread_t thread;
  piece_list leaving;
  extent *written;
  status failure;
};

static void *reserve(void *place, size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0);
  return mmap(place, size, PROT_NONE, flags, -1, 0);
}

static size_t mapping_bytes(const paged *array) {
  return (paged_piece_count(array) + 1) * PIECE_BYTES;
}

piece_window *window_open(paged *array, bool writes, status *error) {
  char *mapping = reserve(NULL, mapping_bytes(array));
  if (mapping == MAP_FAILED) {
    status_set_errno(error, "cannot reserve addresses for %.2f GB", (double)array->size / 1e9);
    return NULL;
  }
  piece_window *self = memory_new(piece_window, 1);
  *self = (piece_window){array, writes, mapping, mapping + -(uintptr_t)mapping % PIECE_BYTES,
                         memory_new(uint8_t, paged_piece_count(array))};
  return self;
}

char *window_address(const piece_window *self) { return self->address; }

static char *piece_address(const piece_window *self, size_t piece) {
  return self->address + piece * PIECE_BYTES;
}

void window_want(piece_window *self, const void *start, size_t size) {
  size_t offset = (uintptr_t)start - (uintptr_t)self->address;
  if (offset >= self->array->size || !size) return;
  for (size_t piece = offset / PIECE_BYTES; piece * PIECE_BYTES < offset + size; piece++) {
    if (!self->marks[piece] || self->marks[piece] == IS_LEAVING) {
      memory_append(self->known.items, self->known.count) = piece;
    }
    self->marks[piece] |= IS_WANTED;
  }
}

static void *write_leaving(void *context) {
  piece_window *self = context;
  store_bytes *arrays = memory_new(store_bytes, self->leaving.count);
  for (size_t i = 0; i < self->leaving.count; i++) {
    size_t piece = self->leaving.items[i];
    arrays[i] = (store_bytes){piece_address(self, piece), paged_piece_size(self->array, piece)};
  }
  self->written =
      extent_write(self->array->owner->disk, arrays, self->leaving.count, &self->failure);
  free(arrays);
  malloc_trim(0);  // or each thread's heap keeps the most that RocksDB and gRPC ever took from it
  return NULL;
}

// Waits until the leaving pieces are stored, and frees their memory.
static bool finish_leaving(piece_window *self, status *error) {
  if (self->has_thread) pthread_join(self->thread, NULL);
  self->has_thread = false;
  bool ok = !self->writes || !self->leaving.count || self->written;
  for (size_t i = 0; i < self->leaving.count; i++) {
    size_t piece = self->leaving.items[i];
    if (self->written) {
      extent_release(self->array->homes[piece].extent);
      self->array->homes[piece] = (piece_home){extent_retain(self->written), i};
    }
    reserve(piece_address(self, piece), PIECE_BYTES);
    self->marks[piece] &= (uint8_t)~IS_LEAVING;
  }
  extent_release(self->written);
  self->written = NULL;
  self->leaving.count = 0;
  if (!ok) *error = self->failure;
  return ok;
}

// Sends off the pieces that are present and not wanted.
static bool start_leaving(piece_window *self, status *error) {
  if (!finish_leaving(self, error)) return false;
  size_t kept = 0;
  for (size_t i = 0; i < self->known.count; i++) {
    size_t piece = self->known.items[i];
    if (self->marks[piece] == IS_PRESENT) {
      memory_append(self->leaving.items, self->leaving.count) = piece;
      self->marks[piece] = IS_LEAVING;
    } else {
      self->known.items[kept++] = piece;
    }
  }
  self->known.count = kept;
  if (!self->writes || !self->leaving.count) return finish_leaving(self, error);
  self->has_thread = thread_start(&self->thread, write_leaving, self, &self->failure);
  return self->has_thread || finish_leaving(self, error);
}

static size_t count_marked(const piece_window *self, uint8_t mark) {
  size_t count = 0;
  for (size_t i = 0; i < self->known.count; i++) count += self->marks[self->known.items[i]] == mark;
  return count;
}

static bool supply(piece_window *self, size_t piece, status *error) {
  char *address = piece_address(self, piece);
  size_t size = paged_piece_size(self->array, piece);
  if (mprotect(address, size, PROT_READ | PROT_WRITE)) {
    return status_fail_errno(error, "cannot bring a piece into memory");
  }
  madvise(address, size, MADV_HUGEPAGE);
  if (!paged_piece_is_blank(self->array, piece))
    memory_append(self->missing.items, self->missing.count) = piece;
  return true;
}

bool window_advance(piece_window *self, status *error) {
  size_t share = MINIMUM(paged_piece_count(self->array) / RECORDS_IN_ARRAY, MOST_RECORD_PIECES);
  size_t enough = MAXIMUM(self->writes ? share : 0, IDLE_PIECES);
  size_t idle = count_marked(self, IS_PRESENT);
  bool is_passed = !self->writes && idle == self->known.count;
  self->missing.count = 0;
  if ((count_marked(self, IS_WANTED | IS_LEAVING) && !finish_leaving(self, error)) ||
      ((idle >= enough || is_passed) && !start_leaving(self, error)) ||
      !buffer_check_room(count_marked(self, IS_WANTED) * PIECE_BYTES, error)) {
    return false;
  }
  for (size_t i = 0; i < self->known.count; i++) {
    size_t piece = self->known.items[i];
    if (self->marks[piece] == IS_WANTED && !supply(self, piece, error)) return false;
    self->marks[piece] = IS_PRESENT;
  }
  return true;
}

size_t window_missing(const piece_window *self) { return self->missing.count; }

bool window_read(const piece_window *self, size_t index, status *error) {
  size_t piece = self->missing.items[index];
  return paged_read_piece(self->array, piece, piece_address(self, piece), error);
}

bool window_close(piece_window *self, bool ok, status *error) {
  status secondary;
  ok = ok && start_leaving(self, error);
  ok = finish_leaving(self, ok ? error : &secondary) && ok;
  munmap(self->mapping, mapping_bytes(self->array));
  free(self->marks);
  free(self->known.items);
  free(self->missing.items);
  free(self->leaving.items);
  free(self);
  return ok;
}
