// How the two ends of a route agree on a conduit, and prove it.
#ifndef SERVICES_WORKER_LINKS_ROUTE_SETUP_H
#define SERVICES_WORKER_LINKS_ROUTE_SETUP_H

#include "services/worker/links/route.h"

typedef struct route_terms {
  device *device;                      // NULL, or one with conduits
  size_t capacity;                     // the most bytes that go at once on a shared GPU
  const rpc_credentials *credentials;  // the links'; may be NULL
  bool shuns_nccl;                     // it has failed too often, on any rank
} route_terms;

// Both ends call it, while their ranks move nothing else. Either both get a conduit or neither
// does, and then `obstacle` has a code if that is worth telling. It fails only with the crew, or if
// the job asks for NCCL and cannot have it.
bool route_set_up(route *self, const route_terms *terms, status *obstacle, status *error);

#endif
