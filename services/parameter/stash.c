#include "services/parameter/stash.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/parameter/definition.h"
#include "services/rpc/message.h"

struct stash_content {
  atomic_int references;
  atomic_size_t memory_bytes;
  pthread_mutex_t lock;
  buffer *bytes;  // or NULL, and then in this record
  store *disk;
  record_id record;
};

stash_content *stash_content_create(buffer *bytes) {
  stash_content *self = memory_new(stash_content, 1);
  self->references = 1;
  self->memory_bytes = bytes->size;
  self->bytes = bytes;
  return self;
}

stash_content *stash_content_retain(stash_content *self) {
  self->references++;
  return self;
}

void stash_content_release(stash_content *self) {
  if (!self || --self->references) return;
  status error;
  if (self->record && !store_write(self->disk, NULL, &self->record, 1, NULL, &error)) {
    log_line("a released stash stays on the disk until the next start: %s", error.message);
  }
  buffer_release(self->bytes);
  free(self);
}

buffer *stash_content_load(stash_content *self, status *error) {
  pthread_mutex_lock(&self->lock);
  buffer *bytes = self->bytes ? buffer_retain(self->bytes) : NULL;
  pthread_mutex_unlock(&self->lock);
  return bytes ? bytes : store_read(self->disk, self->record, 0, error);
}

bool stash_content_spill(stash_content *self, store *disk, status *error) {
  bool ok = true;
  pthread_mutex_lock(&self->lock);
  if (self->bytes) {
    store_bytes array = {self->bytes->data, self->bytes->size};
    store_record record = {.arrays = &array, .array_count = 1, .temporary = true};
    record_id id;
    ok = store_write(disk, &record, NULL, 0, &id, error);
    if (ok) {
      buffer_release(self->bytes);
      self->bytes = NULL;
      self->memory_bytes = 0;
      self->disk = disk;
      self->record = id;
    }
  }
  pthread_mutex_unlock(&self->lock);
  return ok;
}

size_t stash_content_memory_bytes(const stash_content *self) { return self->memory_bytes; }

PbLoggedStash *stash_to_message(const stash *self) {
  PbView view = view_to_message(&self->view);
  PbLoggedStash message = PB_LOGGED_STASH__INIT;
  message.id = self->id;
  message.version = self->version;
  message.view = &view;
  message.used_pending = self->used_pending;
  message.lease_seconds = self->lease_seconds;
  return rpc_copy(&message);
}

stash stash_from_message(const PbLoggedStash *message) {
  return (stash){message->id, message->version, .used_pending = message->used_pending,
                 .lease_seconds = message->lease_seconds};
}

void stash_list_add(stash_list *self, const stash *item) {
  stash copy = *item;
  stash_content_retain(copy.content);
  memory_append(self->items, self->count) = copy;
}

void stash_list_add_declared(stash_list *self, const stash_list *from, uint64_t version) {
  for (size_t i = 0; i < from->count; i++) {
    const stash *item = &from->items[i];
    if (!item->id && item->until_version > version) stash_list_add(self, item);
  }
}

stash *stash_list_find(const stash_list *self, uint64_t id) {
  for (size_t i = 0; id && i < self->count; i++) {
    if (self->items[i].id == id) return &self->items[i];
  }
  return NULL;
}

const stash *stash_list_use(stash_list *self, uint64_t id, double now) {
  stash *item = stash_list_find(self, id);
  if (item) item->expires_at = now + item->lease_seconds;
  return item;
}

const stash *stash_list_match(const stash_list *self, uint64_t version, const update_output *view,
                              bool declared_only) {
  for (size_t i = 0; i < self->count; i++) {
    const stash *item = &self->items[i];
    if (item->used_pending || (declared_only && item->id)) continue;
    if (item->version == version && view_equal(&item->view, view)) return item;
  }
  return NULL;
}

static void remove_at(stash_list *self, size_t index) {
  stash_content_release(self->items[index].content);
  self->count--;
  for (size_t i = index; i < self->count; i++) self->items[i] = self->items[i + 1];
}

void stash_list_remove(stash_list *self, uint64_t id) {
  for (size_t i = self->count; id && i-- > 0;) {
    if (self->items[i].id == id) remove_at(self, i);
  }
}

void stash_list_expire(stash_list *self, uint64_t version, double now) {
  for (size_t i = self->count; i-- > 0;) {
    const stash *item = &self->items[i];
    if (item->id ? item->expires_at <= now : item->until_version <= version) remove_at(self, i);
  }
}

void stash_list_clear(stash_list *self) {
  while (self->count) remove_at(self, self->count - 1);
  free(self->items);
  self->items = NULL;
}
