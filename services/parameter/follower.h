// A replica's thread, which keeps its components copies of another service's.
#ifndef SERVICES_PARAMETER_FOLLOWER_H
#define SERVICES_PARAMETER_FOLLOWER_H

#include "services/parameter/catalog.h"

typedef struct follower follower;

// Follows components->shared.leader, to whom it is known by its own address.
follower *follower_start(catalog *components, const char *own_address, status *error);
void follower_stop(follower *self);  // accepts NULL

#endif
