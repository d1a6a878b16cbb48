// One end of a route, which carries tensors one way between two ranks' devices. A conduit moves
// them, and signals over gRPC tell the ends when. One thread at a time uses an end.
#ifndef SERVICES_WORKER_LINKS_ROUTE_H
#define SERVICES_WORKER_LINKS_ROUTE_H

#include "kernels/conduit.h"
#include "proto/link.pb-c.h"
#include "services/worker/team.h"

typedef struct route {
  const team *team;
  int partner;  // its rank, or -1 where there is none
  bool is_sender;
  queue *turn;  // the rank's: its one item is the right to move something with NCCL

  rpc_channel *channel;
  rpc_call *call;
  queue inbox;  // of the partner's signals; closed with its call
  bool has_caller;
  atomic_bool has_obstacle;  // the partner has signalled one

  conduit *conduit;             // NULL where gRPC carries the tensors
  atomic_bool has_nccl_failed;  // by itself, and not because it was interrupted
} route;

// Sends or receives an array on the device, which is ready for that, and waits until it is done.
// The ends give the same size, and a receiver with the lower rank first makes sure that the sender
// has come too. On failure the crew has failed.
bool route_carry(route *self, void *array, size_t size, status *error);

// The signals themselves. What is heard is for rpc_free. On failure the crew has failed.
bool route_dial(route *self, status *error);
bool route_tell(route *self, const PbRouteSignal *signal, status *error);
bool route_hear(route *self, PbRouteSignal **signal, status *error);

// On the server: fills the inbox from the partner's call, until that ends.
bool route_listen(route *self, rpc_call *call, status *error);

// Ends this end's call in order.
bool route_hang_up(route *self, status *error);

void route_close_conduit(route *self);
void route_drop_conduit(route *self);
void route_clear(route *self);

#endif
