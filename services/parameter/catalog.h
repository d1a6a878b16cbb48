// A service's components, by name.
#ifndef SERVICES_PARAMETER_CATALOG_H
#define SERVICES_PARAMETER_CATALOG_H

#include "services/parameter/component.h"

// The caller fills `shared`, and the rest starts as 0.
typedef struct catalog {
  resources shared;
  pthread_mutex_t lock;
  component **components;  // in order of name
  size_t count;
} catalog;

// Loads every component that the store has.
bool catalog_load(catalog *self, status *error);
void catalog_clear(catalog *self);

// These two return a reference.
component *catalog_find(catalog *self, const char *name, status *error);

// Takes a free name for a component that does not exist until its first commit.
component *catalog_reserve(catalog *self, const char *name, status *error);

// Frees the name of a component that was deleted, or never came to exist.
void catalog_remove(catalog *self, component *gone);

// Calls `visit` for each component, with no lock held.
void catalog_each(catalog *self, void (*visit)(component *each, void *context), void *context);

#endif
