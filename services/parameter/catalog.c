#include "services/parameter/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/parameter/commit.h"
#include "services/rpc/message.h"

enum { MAX_COMPONENTS = 1 << 16 };

// Where the name is, or where it belongs.
static size_t position_of(const catalog *self, const char *name) {
  size_t low = 0;
  for (size_t high = self->count; low < high;) {
    size_t middle = low + (high - low) / 2;
    if (strcmp(self->components[middle]->name, name) < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

static component *lookup(const catalog *self, const char *name) {
  size_t position = position_of(self, name);
  bool found = position < self->count && !strcmp(self->components[position]->name, name);
  return found ? self->components[position] : NULL;
}

static component *insert(catalog *self, const char *name) {
  size_t position = position_of(self, name);
  memory_append(self->components, self->count) = NULL;
  for (size_t i = self->count - 1; i > position; i--) self->components[i] = self->components[i - 1];
  return self->components[position] = component_create(name, &self->shared);
}

static bool note_record(void *context, record_id id, store_bytes manifest, status *error) {
  catalog *self = context;
  PbRecord *record = pb_record__unpack(NULL, manifest.size, manifest.data);
  bool is_commit = record && record->kind_case == PB_RECORD__KIND_COMMIT && record->commit->info;
  if (!is_commit && !(record && record->kind_case == PB_RECORD__KIND_HEAD)) {
    rpc_free(record);
    return status_fail(error, STATUS_DAMAGED, "record %" PRIu64 " of the store cannot be read", id);
  }
  component *owner = lookup(self, record->component);
  if (!owner) owner = insert(self, record->component);
  owner->generation = record->generation;
  self->shared.last_generation = MAXIMUM(self->shared.last_generation, record->generation);
  history_add(&owner->history, id, record);
  return true;
}

bool catalog_load(catalog *self, status *error) {
  if (!store_list(self->shared.disk, note_record, self, error)) return false;
  for (size_t i = 0; i < self->count; i++) {
    component *each = self->components[i];
    if (!commit_restore(each, error)) return status_wrap(error, "component '%s'", each->name);
    component_spill(each);
  }
  return true;
}

void catalog_clear(catalog *self) {
  while (self->count) component_release(self->components[--self->count]);
  free((void *)self->components);
  self->components = NULL;
}

component *catalog_find(catalog *self, const char *name, status *error) {
  pthread_mutex_lock(&self->lock);
  component *found = lookup(self, name);
  if (found) component_retain(found);
  pthread_mutex_unlock(&self->lock);
  if (!found) status_set(error, STATUS_NOT_FOUND, "there is no such component");
  return found;
}

component *catalog_reserve(catalog *self, const char *name, status *error) {
  if (!layout_check_name("component", name, error)) return NULL;
  component *reserved = NULL;
  pthread_mutex_lock(&self->lock);
  if (lookup(self, name)) {
    status_set(error, STATUS_EXISTS, "it exists already");
  } else if (self->count >= MAX_COMPONENTS) {
    status_set(error, STATUS_EXHAUSTED, "a service holds at most %d components", MAX_COMPONENTS);
  } else {
    reserved = component_retain(insert(self, name));
  }
  pthread_mutex_unlock(&self->lock);
  return reserved;
}

void catalog_remove(catalog *self, component *gone) {
  pthread_mutex_lock(&self->lock);
  size_t position = position_of(self, gone->name);
  self->count--;
  for (size_t i = position; i < self->count; i++) self->components[i] = self->components[i + 1];
  pthread_mutex_unlock(&self->lock);
  component_release(gone);
}

void catalog_each(catalog *self, void (*visit)(component *each, void *context), void *context) {
  pthread_mutex_lock(&self->lock);
  size_t count = self->count;
  component **held = memory_new(component *, count);
  for (size_t i = 0; i < count; i++) held[i] = component_retain(self->components[i]);
  pthread_mutex_unlock(&self->lock);
  for (size_t i = 0; i < count; i++) {
    visit(held[i], context);
    component_release(held[i]);
  }
  free((void *)held);
}
