// Arrays that are resident while the service's memory allows, and otherwise lie in the store, in
// pieces. Whoever reads or writes one does so through paging.h, and need not know which it is.
// A state's may also lie on a GPU, where only steps write them. They read like stored ones.
#ifndef SERVICES_PARAMETER_PAGED_H
#define SERVICES_PARAMETER_PAGED_H

#include <pthread.h>

#include "services/base/memory.h"
#include "services/base/pool.h"
#include "services/parameter/extent.h"

enum { PIECE_BYTES = 2 << 20 };  // a huge page

// What all arrays of a service share. The caller sets the first six, and the rest starts as 0.
typedef struct pager {
  store *disk;
  pool *readers;            // for tasks that wait for the disk
  size_t memory_bytes;      // for all of the process's buffers
  bool leaves_moments;      // in the store, until a step needs them
  struct accelerator *gpu;  // or NULL
  size_t gpu_bytes;         // for the arrays on it
  atomic_size_t gpu_bytes_in_use;
  pthread_mutex_t lock;
  struct paged *oldest_yielding, *newest_yielding;
} pager;

typedef struct piece_home {
  extent *extent;  // NULL for zeros
  size_t array, offset;
} piece_home;

// Threads may share one that is not being written.
typedef struct paged {
  atomic_int references;
  size_t size;
  void *on_gpu;  // its address there, or NULL

  // The rest is for paged.c and paging.c.
  pager *owner;
  pthread_mutex_t lock;  // for its move from the next two to the third
  buffer *memory;
  void *data;
  piece_home *homes;  // NULL while it is resident
  bool yields;
  atomic_bool is_filled;
  struct paged *older, *newer;
} paged;

// With unspecified content if it is resident, and otherwise with zeros.
paged *paged_create(pager *owner, size_t size, status *error);

// One that is not resident, whatever room there is.
paged *paged_create_stored(pager *owner, size_t size, status *error);

// With unspecified content. NULL if the budget or the GPU has no room.
paged *paged_create_on_gpu(pager *owner, size_t size);

// A resident one over given bytes. It takes over the reference to `memory`, which may be NULL.
paged *paged_wrap(buffer *memory, void *data, size_t size);

// One of a record's arrays, which must have this size. It is checked, and outlives the record.
paged *paged_load(pager *owner, record_id id, size_t array, size_t size, status *error);

// The same, but it stays in the store whatever room there is.
paged *paged_load_stored(pager *owner, record_id id, size_t array, size_t size, status *error);

// Lets a new array, once it is written, move to the store to make room for others. Accepts NULL.
paged *paged_yielding(paged *self);

paged *paged_retain(paged *self);
void paged_release(paged *self);  // accepts NULL

bool paged_is_resident(paged *self);

// Replaces the caller's reference by one to a resident copy, if it is stored and there is room.
bool paged_fetch(paged **self, status *error);

// Whether this much more could be resident.
bool pager_has_room(pager *self, size_t size);

// For the outcome of work that involved the GPU. If that has failed, the states on it are gone, and
// the process ends as in a crash: the next start finds all that their durability promises.
bool pager_check_gpu(const pager *self, bool ok, const status *error);

// Whether it is known, without asking the disk, to be all zeros.
bool paged_is_zeros(paged *self);

// Points *data at some whole pieces, and returns a reference to the memory in which they lie.
// It is not for an array that wraps no `memory`.
buffer *paged_read(paged *self, size_t offset, size_t size, void **data, status *error);

// The rest is for paging.c.

static inline size_t paged_piece_count(const paged *self) {
  return (self->size + PIECE_BYTES - 1) / PIECE_BYTES;
}

static inline size_t paged_piece_size(const paged *self, size_t piece) {
  return MINIMUM(self->size - piece * PIECE_BYTES, (size_t)PIECE_BYTES);
}

// False if it is stored. Otherwise *data stays valid while *memory, which may be NULL, is held.
bool paged_pin(paged *self, buffer **memory, void **data);

// For one that is not resident. A blank piece is zeros, and need not be read.
static inline bool paged_piece_is_blank(const paged *self, size_t piece) {
  return !self->on_gpu && !self->homes[piece].extent;
}

bool paged_read_piece(const paged *self, size_t piece, void *target, status *error);

#endif
