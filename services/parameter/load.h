// Loading components from peers: which donors are asked, and in what order.
#ifndef SERVICES_PARAMETER_LOAD_H
#define SERVICES_PARAMETER_LOAD_H

#include "services/parameter/catalog.h"

// As the API's LoadFromPeers.
bool load_component(catalog *components, const PbLoadFromPeersRequest *request,
                    const waiter *caller, status *error);

typedef struct load_sources {
  char *const *peers;
  size_t count;
  bool needs_all;        // waits until each peer answers, and fails unless it gets all they have
  const waiter *caller;  // or NULL
} load_sources;

// Loads each component that the peers have, and that is missing or older here. It logs what it did
// and what it could not do. Without `needs_all`, it fails only for a wrong list, wrong credentials
// or a caller who has left.
bool load_all(catalog *components, const load_sources *sources, status *error);

#endif
