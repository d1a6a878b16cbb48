#include "services/parameter/mirror.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/parameter/arrival.h"
#include "services/parameter/copy.h"
#include "services/parameter/shelf.h"
#include "services/rpc/message.h"

static const double LOOK_SECONDS = 0.2;
static const double RETRY_SECONDS = 2;

struct mirror {
  catalog *components;
  char *folder;
  shelf files;
  keeper *member;
  pthread_t thread;
  atomic_bool is_stopping;
};

// Whether the store has the component, and if so, the newest record that it was restored from.
static bool find_own(catalog *components, const char *name, origin *copied) {
  status absent;
  component *own = catalog_find(components, name, &absent);
  if (!own) return false;
  pthread_mutex_lock(&own->lock);
  *copied = inventory_newest_copied(own);
  pthread_mutex_unlock(&own->lock);
  component_release(own);
  return true;
}

static bool fetch_component(mirror *self, const PbInventory *held, status *error) {
  resources *shared = &self->components->shared;
  arrival_skip_generations(shared, held->generation);
  PbInventory wanted = *held;
  wanted.generation = ++shared->last_generation;
  copier progress = {self->components, shelf_fetch, &self->files};
  bool ok = copy_update(&progress, &wanted, error);
  copy_abandon(&progress);
  history_clear(&progress.fetched);
  if (!ok) return status_wrap(error, "cannot restore '%s'", held->component);
  log_line("restored '%s' at version %" PRIu64 " from '%s'", held->component, held->version,
           self->folder);
  return true;
}

// A crash may have come between the copy and the note of its heritage.
static bool restore(mirror *self, const PbInventory *held, status *error) {
  lineage *past = &self->components->shared.lineage;
  origin newest = origin_from_message(held->newest);
  if (!held->n_commits || lineage_covers(past, held->component, newest)) return true;
  origin copied;
  bool exists = find_own(self->components, held->component, &copied);
  if (exists && !origin_equal(copied, newest)) {
    return status_fail(error, STATUS_CONFLICT,
                       "it has '%s' at version %" PRIu64
                       ", and the store has an older or another one: start on an empty folder to "
                       "restore from it, or choose another mirror",
                       held->component, held->version);
  }
  return (exists || fetch_component(self, held, error)) &&
         lineage_inherit(past, held->component, newest, error);
}

// For rpc_free. What the store does not descend from stays as it is, and `barred` tells if that
// keeps a component of the store out.
static PbInventories *next_index(const mirror *self, status *barred) {
  barred->code = STATUS_OK;
  PbInventories *all = inventory_to_copy(self->components, self->files.index, false);
  size_t count = 0;
  for (size_t i = 0; i < all->n_components; i++) {
    PbInventory *each = all->components[i];
    PbInventory *held = inventory_find(self->files.index, each->component);
    bool is_own = each->n_commits && !each->unrelated;
    if (each->n_commits && each->unrelated) {
      status_set(barred, STATUS_CONFLICT,
                 "another service has taken over '%s' in '%s': give each a folder of its own",
                 each->component, self->folder);
    }
    if (is_own || each->unrelated) all->components[count++] = is_own ? each : rpc_copy(held);
    if (!is_own) rpc_free(each);
  }
  all->n_components = count;
  return all;
}

typedef struct held_commit {
  origin name;
  store_hold *hold;
} held_commit;

// All are held before the first is written, so none can be released meanwhile.
static bool put_missing(const mirror *self, const PbInventories *index, bool *is_stale,
                        status *error) {
  held_commit *missing = NULL;
  size_t count = 0;
  bool ok = true;
  for (size_t i = 0; ok && i < index->n_components; i++) {
    const PbInventory *wanted = index->components[i];
    const PbInventory *held = inventory_find(self->files.index, wanted->component);
    for (size_t j = 0; ok && j < wanted->n_commits; j++) {
      origin name = origin_from_message(wanted->commits[j]);
      if (inventory_has_commit(held, name)) continue;
      store_hold *hold = store_hold_take(self->files.room->disk, name.id, error);
      memory_append(missing, count) = (held_commit){name, hold};
      ok = hold != NULL;
    }
  }
  *is_stale = !ok && error->code == STATUS_NOT_FOUND;
  for (size_t i = 0; i < count; i++) {
    ok = ok && shelf_put(&self->files, missing[i].hold, missing[i].name, error);
    store_hold_release(missing[i].hold);
  }
  free(missing);
  return ok;
}

static bool is_level(const mirror *self, status *barred) {
  PbInventories *index = next_index(self, barred);
  bool is_same = rpc_equal(index, self->files.index);
  rpc_free(index);
  return is_same;
}

// The folder is read again before it is written, since it may have been emptied or taken over.
static bool copy_commits(mirror *self, status *error) {
  status barred;
  if (is_level(self, &barred) && !barred.code) return true;
  if (!shelf_read(&self->files, error)) return false;
  bool ok = true;
  for (bool is_stale = !is_level(self, &barred); is_stale;) {
    PbInventories *index = next_index(self, &barred);
    ok = put_missing(self, index, &is_stale, error) && shelf_publish(&self->files, index, error);
    rpc_free(index);
  }
  if (!ok) shelf_sweep(&self->files);
  if (ok && barred.code) *error = barred;
  return ok && !barred.code;
}

static void *keep_copying(void *context) {
  mirror *self = context;
  for (bool was_ok = true; !self->is_stopping;) {
    status error;
    bool ok = copy_commits(self, &error);
    keepers_report(&self->components->shared.keepers, self->member, self->files.index,
                   ok ? NULL : error.message);
    if (!ok && was_ok) log_warning("the mirror falls behind: %s", error.message);
    was_ok = ok;
    thread_rest(ok ? LOOK_SECONDS : RETRY_SECONDS, &self->is_stopping);
  }
  return NULL;
}

static bool open_folder(mirror *self, status *error) {
  resources *shared = &self->components->shared;
  if (!shelf_read(&self->files, error) || !lineage_begin(&shared->lineage, error)) return false;
  for (size_t i = 0; i < self->files.index->n_components; i++) {
    if (!restore(self, self->files.index->components[i], error)) return false;
  }
  shelf_sweep(&self->files);
  // A folder that takes no writes is better refused now than found out after a loss.
  return shelf_publish(&self->files, self->files.index, error);
}

static void destroy(mirror *self) {
  shelf_clear(&self->files);
  free(self->folder);
  free(self);
}

mirror *mirror_start(catalog *components, const char *folder, status *error) {
  mirror *self = memory_new(mirror, 1);
  self->components = components;
  self->folder = memory_string(folder);
  self->files = (shelf){self->folder, &components->shared.room};
  if (open_folder(self, error)) {
    char *name = memory_format("mirror %s", folder);
    self->member = keepers_join(&components->shared.keepers, name, false);
    keepers_report(&components->shared.keepers, self->member, self->files.index, NULL);
    free(name);
    if (thread_start(&self->thread, keep_copying, self, error)) return self;
  }
  status_add_context(error, "the mirror in '%s'", folder);
  destroy(self);
  return NULL;
}

bool mirror_stop(mirror *self, status *error) {
  if (!self) return true;
  self->is_stopping = true;
  pthread_join(self->thread, NULL);
  bool ok = copy_commits(self, error) || status_wrap(error, "the mirror lacks the last commits");
  destroy(self);
  return ok;
}
