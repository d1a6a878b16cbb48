// What a service has of each component, and what a copy of it should have.
#ifndef SERVICES_PARAMETER_INVENTORY_H
#define SERVICES_PARAMETER_INVENTORY_H

#include "proto/replicas.pb-c.h"
#include "services/parameter/catalog.h"

// These three are for rpc_free.

// An empty list.
PbInventories *inventory_none(void);

// A replica's components, with their records under the origins that they came with.
PbInventories *inventory_of_copies(catalog *components);

// What a copy that has `held` should have, after lineage_begin. It names all of `held` too.
PbInventories *inventory_to_copy(catalog *components, const PbInventories *held, bool with_steps);

// The origin of the newest record of a component that is a copy, or none. It needs the lock.
origin inventory_newest_copied(const component *self);

// NULL if the list has none of that name.
PbInventory *inventory_find(const PbInventories *all, const char *name);

bool inventory_has_commit(const PbInventory *self, origin commit);

// Whether a list that came from elsewhere is in order and has all that it must have.
bool inventory_check(const PbInventories *all, status *error);

#endif
