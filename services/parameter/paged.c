#include "services/parameter/paged.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/update/accelerator.h"
#include "services/base/log.h"

paged *paged_wrap(buffer *memory, void *data, size_t size) {
  paged *self = memory_new(paged, 1);
  *self = (paged){.references = 1, .size = size, .memory = memory, .data = data};
  return self;
}

static paged *make_stored(pager *owner, size_t size) {
  paged *self = paged_wrap(NULL, NULL, size);
  self->owner = owner;
  self->homes = memory_new(piece_home, paged_piece_count(self));
  return self;
}

static void set_homes(const paged *self, piece_home *homes, extent *record, size_t array) {
  for (size_t i = 0; i < paged_piece_count(self); i++) {
    homes[i] = (piece_home){extent_retain(record), array, i * PIECE_BYTES};
  }
}

// These five need the pager's lock.

static void unlist(paged *self) {
  *(self->older ? &self->older->newer : &self->owner->oldest_yielding) = self->newer;
  *(self->newer ? &self->newer->older : &self->owner->newest_yielding) = self->older;
}

// Memory that a pass holds would not come free.
static bool can_move(const paged *self) {
  return self->memory && self->is_filled && buffer_is_exclusive(self->memory);
}

static bool move_to_store(paged *self, status *error) {
  extent *record =
      extent_write(self->owner->disk, &(store_bytes){self->data, self->size}, 1, error);
  if (!record) return false;
  piece_home *homes = memory_new(piece_home, paged_piece_count(self));
  set_homes(self, homes, record, 0);
  extent_release(record);
  pthread_mutex_lock(&self->lock);
  buffer *left = self->memory;
  self->homes = homes;
  self->memory = NULL;
  self->data = NULL;
  pthread_mutex_unlock(&self->lock);
  buffer_release(left);
  return true;
}

static bool could_fit(const pager *self, size_t size) {
  size_t room = self->memory_bytes;
  if (size > room) return false;
  size_t needed = buffer_bytes_in_use() + size;
  for (const paged *each = self->oldest_yielding; each && room < needed; each = each->newer) {
    if (can_move(each)) room += each->size;
  }
  return room >= needed;
}

static bool make_room(pager *self, size_t size) {
  if (!could_fit(self, size)) return false;
  for (paged *each = self->oldest_yielding; buffer_bytes_in_use() + size > self->memory_bytes;
       each = each->newer) {
    status error;
    if (!each) return false;
    if (!can_move(each) || move_to_store(each, &error)) continue;
    log_warning("a stash stays in memory: %s", error.message);
    return false;
  }
  return true;
}

bool pager_has_room(pager *self, size_t size) {
  pthread_mutex_lock(&self->lock);
  bool fits = could_fit(self, size);
  pthread_mutex_unlock(&self->lock);
  return fits;
}

// NULL if the budget or the machine has no room.
static paged *make_resident(pager *owner, size_t size) {
  status shortage;
  pthread_mutex_lock(&owner->lock);
  buffer *memory = !size || make_room(owner, size) ? buffer_create(size, &shortage) : NULL;
  pthread_mutex_unlock(&owner->lock);
  if (!memory) return NULL;
  buffer_trim_to(owner->memory_bytes);
  paged *self = paged_wrap(memory, memory->data, size);
  self->owner = owner;
  return self;
}

paged *paged_create_stored(pager *owner, size_t size, status *error) {
  if (store_check_room(owner->disk, size, error)) return make_stored(owner, size);
  status_add_context(error, "%.2f GB fit neither in memory nor in the store", (double)size / 1e9);
  return NULL;
}

paged *paged_create(pager *owner, size_t size, status *error) {
  paged *self = make_resident(owner, size);
  return self ? self : paged_create_stored(owner, size, error);
}

paged *paged_create_on_gpu(pager *owner, size_t size) {
  bool fits = atomic_fetch_add(&owner->gpu_bytes_in_use, size) + size <= owner->gpu_bytes;
  void *array = fits ? owner->gpu->table->allocate(owner->gpu, size) : NULL;
  if (!array) {
    owner->gpu_bytes_in_use -= size;
    return NULL;
  }
  paged *self = make_stored(owner, size);
  self->on_gpu = array;
  return self;
}

bool pager_check_gpu(const pager *self, bool ok, const status *error) {
  if (ok || !self->gpu || !self->gpu->has_failed) return ok;
  log_at(LOG_ERROR,
         "%s; the service ends, and its next start goes on from the store, with either --device",
         error->message);
  _exit(EXIT_FAILURE);
}

paged *paged_yielding(paged *self) {
  if (!self || !self->memory) return self;
  pager *owner = self->owner;
  pthread_mutex_lock(&owner->lock);
  self->yields = true;
  self->older = owner->newest_yielding;
  *(self->older ? &self->older->newer : &owner->oldest_yielding) = self;
  owner->newest_yielding = self;
  pthread_mutex_unlock(&owner->lock);
  return self;
}

paged *paged_retain(paged *self) {
  self->references++;
  return self;
}

void paged_release(paged *self) {
  if (!self || --self->references) return;
  if (self->yields) {
    pthread_mutex_lock(&self->owner->lock);
    unlist(self);
    pthread_mutex_unlock(&self->owner->lock);
  }
  for (size_t i = 0; self->homes && i < paged_piece_count(self); i++) {
    extent_release(self->homes[i].extent);
  }
  if (self->on_gpu) {
    self->owner->gpu->table->release(self->owner->gpu, self->on_gpu);
    self->owner->gpu_bytes_in_use -= self->size;
  }
  free(self->homes);
  buffer_release(self->memory);
  free(self);
}

bool paged_pin(paged *self, buffer **memory, void **data) {
  pthread_mutex_lock(&self->lock);
  bool is_resident = !self->homes;
  *memory = self->memory ? buffer_retain(self->memory) : NULL;
  *data = self->data;
  pthread_mutex_unlock(&self->lock);
  return is_resident;
}

bool paged_is_resident(paged *self) {
  pthread_mutex_lock(&self->lock);
  bool is_resident = !self->homes;
  pthread_mutex_unlock(&self->lock);
  return is_resident;
}

// It stops at the first byte that is not, which in moments that have stepped comes at once.
bool paged_is_zeros(paged *self) {
  buffer *memory;
  void *data;
  bool is_zeros = true;
  if (paged_pin(self, &memory, &data)) {
    is_zeros = !self->size || (!*(char *)data && !memcmp(data, (char *)data + 1, self->size - 1));
  } else {
    for (size_t i = 0; i < paged_piece_count(self); i++) is_zeros &= paged_piece_is_blank(self, i);
  }
  buffer_release(memory);
  return is_zeros;
}

bool paged_read_piece(const paged *self, size_t piece, void *target, status *error) {
  const piece_home *home = &self->homes[piece];
  buffer place = {target, paged_piece_size(self, piece)};
  if (self->on_gpu) {
    accelerator *gpu = self->owner->gpu;
    const char *source = (char *)self->on_gpu + piece * PIECE_BYTES;
    return pager_check_gpu(self->owner, gpu->table->read(gpu, target, source, place.size, error),
                           error);
  }
  if (!home->extent) memset(target, 0, place.size);
  return !home->extent ||
         store_hold_fill(home->extent->hold, home->array, home->offset, place, error);
}

buffer *paged_read(paged *self, size_t offset, size_t size, void **data, status *error) {
  buffer *memory;
  if (paged_pin(self, &memory, data)) {
    *data = (char *)*data + offset;
    return memory;
  }
  memory = buffer_create(size, error);
  if (!memory) return NULL;
  *data = memory->data;
  for (size_t done = 0; done < size; done += PIECE_BYTES) {
    if (paged_read_piece(self, (offset + done) / PIECE_BYTES, (char *)*data + done, error))
      continue;
    buffer_release(memory);
    return NULL;
  }
  return memory;
}

// Each task reads a run of pieces, so that the kernel sees it and reads ahead.
enum { RUN_PIECES = 16 };

typedef struct reading {
  const paged *source;
  char *target;  // NULL only checks
} reading;

static bool read_run(void *context, int64_t index, status *error) {
  const reading *self = context;
  size_t first = (size_t)index * RUN_PIECES;
  size_t end = MINIMUM(first + RUN_PIECES, paged_piece_count(self->source));
  buffer *scrap = self->target ? NULL : buffer_create(paged_piece_size(self->source, first), error);
  bool ok = self->target || scrap;
  for (size_t i = first; ok && i < end; i++) {
    ok = paged_read_piece(self->source, i, scrap ? scrap->data : self->target + i * PIECE_BYTES,
                          error);
  }
  buffer_release(scrap);
  return ok;
}

static bool read_all(const paged *source, void *target, status *error) {
  size_t runs = (paged_piece_count(source) + RUN_PIECES - 1) / RUN_PIECES;
  return pool_try(source->owner->readers, (int64_t)runs, read_run, &(reading){source, target},
                  error);
}

bool paged_fetch(paged **self, status *error) {
  paged *copy = paged_is_resident(*self) ? NULL : make_resident((*self)->owner, (*self)->size);
  if (!copy) return true;
  bool ok = read_all(*self, copy->data, error);
  copy->is_filled = true;
  paged_release(ok ? *self : copy);
  if (ok) *self = copy;
  return ok;
}

// A hold keeps all of a small record in memory, so a lone piece gets a record of its own.
static bool settle(paged *self, status *error) {
  if (!self->homes || paged_is_zeros(self)) return true;
  if (paged_piece_count(self) > 1) return read_all(self, NULL, error);
  void *data;
  buffer *memory = paged_read(self, 0, self->size, &data, error);
  extent *own =
      memory ? extent_write(self->owner->disk, &(store_bytes){data, self->size}, 1, error) : NULL;
  buffer_release(memory);
  if (!own) return false;
  extent_release(self->homes->extent);
  *self->homes = (piece_home){own};
  return true;
}

static paged *load(pager *owner, record_id id, size_t array, size_t size, bool fetches,
                   status *error) {
  extent *record = extent_open(owner->disk, id, error);
  if (!record) return NULL;
  size_t found = store_hold_array_size(record->hold, array);
  paged *self = found == size ? make_stored(owner, size) : NULL;
  if (!self)
    status_set(error, STATUS_DAMAGED, "array %zu has %zu bytes, not %zu", array, found, size);
  if (self && !store_hold_is_zeros(record->hold, array))
    set_homes(self, self->homes, record, array);
  extent_release(record);
  if (self && (!fetches || paged_fetch(&self, error)) && settle(self, error)) return self;
  paged_release(self);
  return NULL;
}

paged *paged_load(pager *owner, record_id id, size_t array, size_t size, status *error) {
  return load(owner, id, array, size, true, error);
}

paged *paged_load_stored(pager *owner, record_id id, size_t array, size_t size, status *error) {
  return load(owner, id, array, size, false, error);
}
