// Keeps a copy of a service's commits in a second folder, and restores from it.
#ifndef SERVICES_PARAMETER_MIRROR_H
#define SERVICES_PARAMETER_MIRROR_H

#include "services/parameter/catalog.h"

typedef struct mirror mirror;

// Restores the components that the folder has and that the store never had, and then starts
// copying. Refuses a store that has an older or another component of a name that the folder has.
mirror *mirror_start(catalog *components, const char *folder, status *error);

// Copies what is left, and frees the mirror, also on failure. Accepts NULL.
bool mirror_stop(mirror *self, status *error);

#endif
