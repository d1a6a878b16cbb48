#include "services/parameter/inventory.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/rpc/message.h"

typedef struct stocktaking {
  lineage *names;  // NULL for the origins that the records came with
  bool with_steps;
  PbInventories *result;
} stocktaking;

static bool is_applied_step(const component *self, const log_entry *entry) {
  return entry->kind == PB_RECORD__KIND_STEP && entry->generation == self->generation &&
         entry->number <= self->state->version;
}

static origin name_commit(lineage *names, const history_commit *commit) {
  return names ? lineage_name(names, commit->id) : origin_from_message(commit->record->origin);
}

static origin name_step(lineage *names, const log_entry *step) {
  return names ? lineage_name(names, step->id) : step->origin;
}

// A replica may get a commit after steps that its source wrote later.
static origin find_newest(const component *self, lineage *names) {
  const history_commit *commit = &self->history.commits[self->history.count - 1];
  const log_entry *step = NULL;
  for (const log_entry *each = self->log; each < self->log + self->log_count; each++) {
    if (is_applied_step(self, each)) step = each;
  }
  origin of_commit = name_commit(names, commit);
  if (!step) return of_commit;
  origin of_step = name_step(names, step);
  bool is_step_newer =
      of_step.epoch == of_commit.epoch ? of_step.id > of_commit.id : step->id > commit->id;
  return is_step_newer ? of_step : of_commit;
}

origin inventory_newest_copied(const component *self) { return find_newest(self, NULL); }

static PbOrigin *new_origin(origin name) {
  PbOrigin message = origin_to_message(name);
  return rpc_copy(&message);
}

static PbInventory *new_inventory(const char *name) {
  PbInventory message = PB_INVENTORY__INIT;
  message.component = (char *)name;
  return rpc_copy(&message);
}

static PbInventory *describe_commits(const component *self, lineage *names) {
  PbInventory *result = new_inventory(self->name);
  const history_commit *current = history_find(&self->history, self->history.current);
  result->generation = current->record->generation;
  result->version = history_info(current)->version;
  result->unix_seconds = history_info(current)->unix_seconds;
  result->current = new_origin(name_commit(names, current));
  result->newest = new_origin(name_commit(names, &self->history.commits[self->history.count - 1]));
  for (size_t i = 0; i < self->history.count; i++) {
    memory_append(result->commits, result->n_commits) =
        new_origin(name_commit(names, &self->history.commits[i]));
  }
  return result;
}

static void add_steps(const component *self, lineage *names, PbInventory *result) {
  result->generation = self->generation;
  *result->newest = origin_to_message(find_newest(self, names));
  for (const log_entry *each = self->log; each < self->log + self->log_count; each++) {
    if (!is_applied_step(self, each) || each->number != result->version + 1) continue;
    memory_append(result->steps, result->n_steps) = new_origin(name_step(names, each));
    result->version++;
    result->unix_seconds = each->unix_seconds;
  }
}

// History and generation agree only while CLAIM_STATE is free.
static void add_component(component *each, void *context) {
  const stocktaking *self = context;
  status absent;
  pthread_mutex_lock(&each->lock);
  while (each->is_arriving || (each->state && (each->claimed & CLAIM_STATE))) {
    waiter_wait(NULL, &each->changed, &each->lock, &absent);
  }
  if (each->state) {
    PbInventory *found = describe_commits(each, self->names);
    if (self->with_steps) add_steps(each, self->names, found);
    memory_append(self->result->components, self->result->n_components) = found;
  }
  pthread_mutex_unlock(&each->lock);
}

PbInventories *inventory_none(void) { return rpc_copy(&(PbInventories)PB_INVENTORIES__INIT); }

static PbInventories *take_stock(catalog *components, lineage *names, bool with_steps) {
  stocktaking self = {names, with_steps, inventory_none()};
  catalog_each(components, add_component, &self);
  return self.result;
}

PbInventories *inventory_of_copies(catalog *components) {
  return take_stock(components, NULL, true);
}

static int compare_names(const void *a, const void *b) {
  return strcmp((*(PbInventory *const *)a)->component, (*(PbInventory *const *)b)->component);
}

PbInventory *inventory_find(const PbInventories *all, const char *name) {
  if (!all->n_components) return NULL;
  const PbInventory *wanted = &(PbInventory){.component = (char *)name};
  PbInventory **found = (PbInventory **)bsearch((const void *)&wanted, (void *)all->components,
                                                all->n_components, sizeof(void *), compare_names);
  return found ? *found : NULL;
}

PbInventories *inventory_to_copy(catalog *components, const PbInventories *held, bool with_steps) {
  lineage *names = &components->shared.lineage;
  PbInventories *result = take_stock(components, names, with_steps);
  size_t count = result->n_components;
  for (size_t i = 0; i < held->n_components; i++) {
    const PbInventory *theirs = held->components[i];
    PbInventory *own = inventory_find(result, theirs->component);
    if (!own) {
      own = new_inventory(theirs->component);
      memory_append(result->components, count) = own;
    }
    own->unrelated = !lineage_covers(names, theirs->component, origin_from_message(theirs->newest));
  }
  result->n_components = count;
  if (count) qsort((void *)result->components, count, sizeof(void *), compare_names);
  return result;
}

bool inventory_has_commit(const PbInventory *self, origin commit) {
  for (size_t i = 0; self && i < self->n_commits; i++) {
    if (origin_equal(origin_from_message(self->commits[i]), commit)) return true;
  }
  return false;
}

bool inventory_check(const PbInventories *all, status *error) {
  bool ok = all != NULL;
  for (size_t i = 0; ok && i < all->n_components; i++) {
    const PbInventory *each = all->components[i];
    ok = (i == 0 || strcmp(all->components[i - 1]->component, each->component) < 0) &&
         each->n_steps <= each->version &&
         (!each->n_commits ||
          (each->generation && inventory_has_commit(each, origin_from_message(each->current))));
  }
  return ok || status_fail(error, STATUS_DAMAGED, "its list of components cannot be read");
}
