#include "storage/hold.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

struct store_hold {
  hold_list *list;
  store_hold *next;
  record_id id;
  bool is_removed;
  record_header *header;
  buffer **copies;  // by part; NULL for one that is read when it is asked for
};

static bool copy_record(store_hold *self, status *error) {
  self->header = records_read_header(self->list->source, self->id, error);
  if (!self->header) return false;
  self->copies = memory_new(buffer *, self->header->part_count);
  size_t copied =
      self->header->flags & (RECORD_BULK | RECORD_TEMPORARY) ? 1 : self->header->part_count;
  for (size_t i = 0; i < copied; i++) {
    if (i && (self->header->parts[i] & PART_ZEROS)) continue;
    self->copies[i] = records_read_part(self->list->source, self->id, self->header, i, error);
    if (!self->copies[i]) return false;
  }
  return true;
}

// It is listed before the header is read, so a removal either sees the hold or is seen by it.
store_hold *hold_list_take(hold_list *self, record_id id, status *error) {
  store_hold *hold = memory_new(store_hold, 1);
  pthread_mutex_lock(&self->lock);
  *hold = (store_hold){.list = self, .next = self->first, .id = id};
  self->first = hold;
  pthread_mutex_unlock(&self->lock);
  if (copy_record(hold, error)) return hold;
  store_hold_release(hold);
  return NULL;
}

void hold_list_unlink(hold_list *self, record_id id) {
  pthread_mutex_lock(&self->lock);
  store_hold *holder = self->first;
  while (holder && holder->id != id) holder = holder->next;
  if (holder) holder->is_removed = true;
  pthread_mutex_unlock(&self->lock);
  if (!holder) database_drop_files(self->source, id, id + 1, &(status){0});
}

static record_id lowest_held(hold_list *self, record_id first, record_id end) {
  pthread_mutex_lock(&self->lock);
  for (const store_hold *each = self->first; each; each = each->next) {
    if (each->id >= first) end = MINIMUM(end, each->id);
  }
  pthread_mutex_unlock(&self->lock);
  return end;
}

bool hold_list_sweep(hold_list *self, record_id first, record_id end, status *error) {
  for (;;) {
    record_id held = lowest_held(self, first, end);
    if (first < held && !database_drop_files(self->source, first, held, error)) return false;
    if (held == end) return true;
    first = held + 1;
  }
}

void store_hold_release(store_hold *self) {
  if (!self) return;
  pthread_mutex_lock(&self->list->lock);
  store_hold **link = &self->list->first;
  while (*link != self) link = &(*link)->next;
  *link = self->next;
  pthread_mutex_unlock(&self->list->lock);
  if (self->is_removed) hold_list_unlink(self->list, self->id);
  for (size_t i = 0; self->header && i < self->header->part_count; i++) {
    buffer_release(self->copies[i]);
  }
  free((void *)self->copies);
  free(self->header);
  free(self);
}

store_bytes store_hold_manifest(const store_hold *self) {
  return (store_bytes){self->copies[0]->data, self->copies[0]->size};
}

size_t store_hold_array_count(const store_hold *self) { return self->header->part_count - 1; }

size_t store_hold_array_size(const store_hold *self, size_t array) {
  return array < store_hold_array_count(self) ? self->header->parts[array + 1] & ~PART_ZEROS : 0;
}

bool store_hold_is_zeros(const store_hold *self, size_t array) {
  return array < store_hold_array_count(self) && (self->header->parts[array + 1] & PART_ZEROS);
}

bool store_hold_fill(const store_hold *self, size_t array, size_t offset, buffer target,
                     status *error) {
  const buffer *copy = self->copies[array + 1];
  if (copy) memcpy(target.data, (const char *)copy->data + offset, target.size);
  database *source = self->list->source;
  return copy ||
         records_fill(source, self->id, self->header, (record_place){array + 1, offset}, target,
                      error) ||
         database_explain_read(source, self->id, error);
}

buffer *store_hold_read(const store_hold *self, size_t array, size_t block, status *error) {
  size_t size = store_hold_array_size(self, array);
  if (block >= store_block_count(size)) {
    status_set(error, STATUS_INVALID, "record %" PRIu64 " has no block %zu of array %zu", self->id,
               block, array);
    return NULL;
  }
  buffer *content = buffer_create(store_block_size(size, block), error);
  if (!content || store_hold_fill(self, array, block * STORE_BLOCK_BYTES, *content, error))
    return content;
  buffer_release(content);
  return NULL;
}
