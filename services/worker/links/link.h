// A stage's links to its neighbours. Each direction has its own buffers, stream and thread, so
// sending and receiving go on while the stage computes.
#ifndef SERVICES_WORKER_LINKS_LINK_H
#define SERVICES_WORKER_LINKS_LINK_H

#include "services/base/buffer.h"
#include "services/rpc/credentials.h"
#include "services/rpc/server.h"
#include "services/worker/crew.h"
#include "services/worker/links/route.h"
#include "services/worker/mirror.h"

typedef struct links links;

typedef enum link_side { LINK_PREVIOUS, LINK_NEXT, LINK_SIDES } link_side;

typedef struct parcel_label {
  int64_t number;
  int64_t commit_step;  // or 0
  bool stop;
  double count;
  int64_t early_end;  // or 0
} parcel_label;

typedef struct parcel {
  parcel_label label;
  mirror tensor;  // the stage uses the device's side
  buffer *memory;
  bool grows;
} parcel;

// Sets the tensor's size. A parcel that grows for it loses its content.
bool parcel_resize(parcel *self, size_t size, status *error);

// Starts listening, on a free port of `host`, where it serves the guests too. They and the
// credentials must outlive the links.
links *links_open(crew *threads, const char *host, const rpc_credentials *credentials, int stage,
                  int stages, const rpc_service *guests, size_t guest_count, status *error);
const char *links_address(const links *self);

// From here on, the crew fails if a neighbour goes away. `addresses` are by stage.
bool links_connect(links *self, uint64_t generation, char *const *addresses, status *error);

// Before links_provide: has these carry a side's tensors in place of gRPC. Either may be NULL, and
// they must outlive the links.
void links_take_routes(links *self, link_side side, route *in, route *out);

// Allocates for tensors of up to this size, of which the stage may hold `held` that it has
// received. The device must outlive the links, and is NULL for the host. With a size of 0, parcels
// grow as needed, and any thread may allocate on the device.
bool links_provide(links *self, link_side side, device *owner, size_t tensor_bytes, int held,
                   status *error);

// An empty parcel to fill and send. NULL if the crew fails.
parcel *links_begin_send(links *self, link_side side, status *error);
void links_send(links *self, link_side side, parcel *filled);
void links_cancel_send(links *self, link_side side, parcel *unsent);

// The next parcel, which must have this number, to be given back when it has been used.
parcel *links_receive(links *self, link_side side, int64_t number, status *error);
void links_give_back(links *self, link_side side, parcel *used);

// Ends both streams, and waits until the neighbours have ended theirs.
bool links_finish(links *self, status *error);

// The crew must have failed, unless links_finish has succeeded. Accepts NULL.
void links_destroy(links *self);

#endif
