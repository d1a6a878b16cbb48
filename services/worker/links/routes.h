// A rank's routes: to and from the stages beside it, and along the replicas of its stage.
#ifndef SERVICES_WORKER_LINKS_ROUTES_H
#define SERVICES_WORKER_LINKS_ROUTES_H

#include "services/rpc/server.h"
#include "services/worker/links/route.h"

typedef enum route_name {
  ROUTE_FROM_PREVIOUS,
  ROUTE_TO_PREVIOUS,
  ROUTE_TO_NEXT,
  ROUTE_FROM_NEXT,
  ROUTE_FROM_REPLICA,  // the one before this
  ROUTE_TO_REPLICA,
  ROUTE_NAMES,
} route_name;

typedef struct routes routes;

// Sets NCCL's variables for a worker that listens on `host`. Call it before starting threads.
void routes_prepare_process(const char *host);

// The team, and the credentials, which are the links', must outlive them.
routes *routes_create(const team *owner, const rpc_credentials *credentials);
rpc_service routes_service(routes *self);

// Once the team has its generation. `addresses` are by rank.
void routes_meet(routes *self, char *const *addresses);

// The load to state for tensors whose sizes vary.
enum { ROUTES_PIECE_BYTES = 16 << 20 };

// The most bytes that go at once on a shared GPU. Routes among replicas are set up only if they
// have any to carry.
typedef struct route_loads {
  size_t input, output, replicas;
  bool has_host_gradients;  // so it has no routes to replicas
} route_loads;

// All ranks call it. The device must outlive the routes, and is NULL for the host. If any rank
// shuns NCCL, none takes it unless the job insists.
bool routes_set_up(routes *self, device *owner, route_loads loads, bool shuns_nccl, status *error);

// Whether NCCL itself has failed to carry a tensor. Accepts NULL.
bool routes_blame_nccl(const routes *self);

// NULL where gRPC carries the tensors. A stage's replicas have all their routes or none.
route *routes_find(routes *self, route_name name);

// Once no rank has anything left to carry: ends the routes, and waits for the other ends.
bool routes_finish(routes *self, status *error);

// Their server must have stopped, and the threads that use them. Accepts NULL.
void routes_destroy(routes *self);

#endif
