#include "services/parameter/stash.h"

#include <stdlib.h>

#include "services/base/memory.h"
#include "services/rpc/message.h"

size_t stash_bytes(const definition *shape, dtype type) {
  return (size_t)shape->tensors.elements * dtype_size(type);
}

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
  paged_retain(copy.content);
  memory_append(self->items, self->count) = copy;
}

bool stash_list_add_new(stash_list *self, stash item, const definition *shape, pager *room,
                        status *error) {
  item.content = paged_yielding(paged_create(room, stash_bytes(shape, item.view.type), error));
  if (item.content) memory_append(self->items, self->count) = item;
  return item.content != NULL;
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
  paged_release(self->items[index].content);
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
