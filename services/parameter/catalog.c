#include "services/parameter/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/parameter/commit.h"
#include "services/parameter/logbook.h"
#include "services/parameter/replay.h"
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

typedef struct loading {
  catalog *components;
  stored_record *log;  // of all components
  size_t log_count;
} loading;

static bool note_record(void *context, record_id id, store_bytes manifest, status *error) {
  loading *found = context;
  catalog *self = found->components;
  PbRecord *record = pb_record__unpack(NULL, manifest.size, manifest.data);
  if (record && lineage_owns(record)) {
    rpc_free(record);
    return true;
  }
  bool is_history =
      record && (record->kind_case == PB_RECORD__KIND_HEAD ||
                 (record->kind_case == PB_RECORD__KIND_COMMIT && record->commit->info));
  if (!is_history && !(record && replay_accepts(record))) {
    rpc_free(record);
    return status_fail(error, STATUS_DAMAGED, "record %" PRIu64 " of the store cannot be read", id);
  }
  component *owner = lookup(self, record->component);
  if (!owner) owner = insert(self, record->component);
  self->shared.last_generation = MAXIMUM(self->shared.last_generation, record->generation);
  if (is_history) {
    owner->generation = record->generation;
    history_add(&owner->history, id, record);
  } else {
    memory_append(found->log, found->log_count) = (stored_record){id, record};
  }
  return true;
}

static bool restore(component *self, const loading *found, status *error) {
  stored_record *log = NULL;
  size_t count = 0;
  for (const stored_record *each = found->log; each < found->log + found->log_count; each++) {
    if (!strcmp(each->record->component, self->name)) memory_append(log, count) = *each;
  }
  // One with no generation was deleted, and has only the remains of a log.
  bool ok = (!self->generation || commit_restore(self, error)) &&
            replay_run(self, log, count, error) && (self->generation || logbook_sweep(self, error));
  free(log);
  return ok || status_wrap(error, "component '%s'", self->name);
}

bool catalog_load(catalog *self, status *error) {
  loading found = {self};
  bool ok = store_list(self->shared.disk, note_record, &found, error);
  for (size_t i = self->count; ok && i-- > 0;) {
    component *each = self->components[i];
    ok = restore(each, &found, error);
    if (!each->generation) catalog_remove(self, each);
  }
  for (size_t i = 0; i < found.log_count; i++) rpc_free(found.log[i].record);
  free(found.log);
  return ok;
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
