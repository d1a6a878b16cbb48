#include "kernels/update/group.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

#define ADDRESS(name) &optimizer_##name,
#define NAME(name) #name,
static const optimizer *const methods[] = {OPTIMIZER_LIST(ADDRESS)};
static const char *const method_names[] = {OPTIMIZER_LIST(NAME) NULL};

// The keys that stand beside an optimizer's own.
typedef struct framing {
  int type;
  bool frozen;
  json_t *list;
} framing;

#define TYPE_KEY {"type", KEY_CHOICE, offsetof(framing, type), "adamw", .choices = method_names}
static const key outer_keys[] = {
    TYPE_KEY,
    {"groups", KEY_TREE, .offset = offsetof(framing, list)},
    {0},
};
static const key listed_keys[] = {
    TYPE_KEY,
    {"tensors", KEY_TREE, .offset = offsetof(framing, list)},
    FLAG_KEY(framing, frozen, "false"),
    {0},
};

// Copies the values that `table` names, unless `target` has its own.
static void inherit(json_t *target, const json_t *source, const key *table) {
  for (const key *entry = table; entry->name; entry++) {
    json_t *value = json_object_get(source, entry->name);
    if (value && !json_object_get(target, entry->name)) json_object_set(target, entry->name, value);
  }
}

static bool read_framing(group *self, const key *table, const json_t *settings, const json_t *outer,
                         const char *prefix, status *error) {
  json_t *known = json_object();
  framing read = {0};
  inherit(known, settings, table);
  if (!keys_lookup(known, "type")) json_object_set(known, "type", keys_lookup(outer, "type"));
  bool ok = keys_read(table, known, prefix, &read, error);
  json_decref(known);
  if (!ok) return false;
  self->method = methods[read.type];
  self->frozen = read.frozen;
  return true;
}

// Reads with both tables joined, so that a mistyped key is matched against all that may stand here.
// The framing's values land in an unused pointer behind the options.
static bool read_options(group *self, const key *framing_keys, const json_t *settings,
                         const char *prefix, status *error) {
  const optimizer *method = self->method;
  key *table = NULL;
  size_t count = 0;
  for (const key *entry = framing_keys; entry->name; entry++) {
    memory_append(table, count) = (key){entry->name, KEY_TREE, .offset = method->options_size};
  }
  for (const key *entry = method->keys; entry->name; entry++) memory_append(table, count) = *entry;
  memory_append(table, count) = (key){0};
  self->options = memory_zeroed(1, method->options_size + sizeof(json_t *));
  bool ok = keys_read(table, settings, prefix, self->options, error) &&
            (!method->prepare || method->prepare(self->options, prefix, error));
  free(table);
  double lr = *(const double *)self->options;
  self->own_rate = isnan(lr);
  self->rate = self->own_rate ? 1 : lr;
  return ok;
}

bool group_read_outer(group *self, const json_t *settings, status *error) {
  return read_framing(self, outer_keys, settings, NULL, "optimizer.", error) &&
         read_options(self, outer_keys, settings, "optimizer.", error);
}

bool group_read_listed(group *self, const json_t *settings, size_t index, status *error) {
  json_t *listed = json_deep_copy(json_array_get(keys_lookup(settings, "groups"), index));
  char *prefix = memory_format("optimizer.groups[%zu].", index);
  bool ok = read_framing(self, listed_keys, listed, settings, prefix, error);
  if (ok) inherit(listed, settings, self->method->keys);
  ok = ok && read_options(self, listed_keys, listed, prefix, error);
  free(prefix);
  json_decref(listed);
  return ok;
}

void group_clear(group *self) {
  free(self->options);
  *self = (group){0};
}
