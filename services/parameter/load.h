// Loading components from peers: which donors are asked, and in what order.
#ifndef SERVICES_PARAMETER_LOAD_H
#define SERVICES_PARAMETER_LOAD_H

#include "services/parameter/catalog.h"

// As the API's LoadFromPeers.
bool load_component(catalog *components, const PbLoadFromPeersRequest *request,
                    const waiter *caller, status *error);

// Loads each component that the peers have, and that is missing or older here. It logs what it did
// and what it could not do, and fails only for a wrong list.
bool load_all(catalog *components, char *const *peers, size_t peer_count, status *error);

#endif
