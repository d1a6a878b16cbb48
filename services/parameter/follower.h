// A replica's thread, which keeps its components copies of another service's.
#ifndef SERVICES_PARAMETER_FOLLOWER_H
#define SERVICES_PARAMETER_FOLLOWER_H

#include "services/parameter/catalog.h"

typedef struct follower follower;

// Follows components->shared.leader, to whom it is known by its own address. Unless
// `is_ready` is NULL, it is set once the replica has had a copy of all that the leader has, and
// until then while the leader does not answer: a rolling update reaches a broken leader only when
// its replicas are ready.
follower *follower_start(catalog *components, const char *own_address, atomic_bool *is_ready,
                         status *error);
void follower_stop(follower *self);  // accepts NULL

#endif
