// A replica's thread, which keeps its components copies of another service's.
#ifndef SERVICES_PARAMETER_FOLLOWER_H
#define SERVICES_PARAMETER_FOLLOWER_H

#include "services/parameter/catalog.h"

typedef struct follower follower;

// Follows components->shared.leader, to whom it is known by its own address. It sets
// `has_caught_up`, unless that is NULL, once it has had a copy of all that the leader has.
follower *follower_start(catalog *components, const char *own_address, atomic_bool *has_caught_up,
                         status *error);
void follower_stop(follower *self);  // accepts NULL

#endif
