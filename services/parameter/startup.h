// From a store to the components in it.
#ifndef SERVICES_PARAMETER_STARTUP_H
#define SERVICES_PARAMETER_STARTUP_H

#include "services/parameter/catalog.h"

// Removes what a crash left unfinished, and loads the rest. The caller has set the pools and the
// memory of `components`, and clears them after a failure too.
bool startup_load(catalog *components, store *disk, status *error);

// The store stays open.
void startup_clear(catalog *components);

#endif
