// A call's tensor data, whether it travels in the stream or lies in memory that the client shares.
#ifndef SERVICES_PARAMETER_TRANSFER_H
#define SERVICES_PARAMETER_TRANSFER_H

#include "proto/parameters.pb-c.h"
#include "services/parameter/resources.h"
#include "services/rpc/call.h"
#include "services/rpc/region.h"

typedef struct transfer {
  rpc_call *call;
  resources *means;
  buffer *region;  // NULL if the data is in the stream
  struct iovec shared;
} transfer;

// `shared` may be NULL. The caller closes `self`, also on failure.
bool transfer_open(transfer *self, region_registry *regions, const PbSharedBytes *shared,
                   status *error);
void transfer_close(transfer *self);

// Refuses shared bytes that are not exactly this many.
bool transfer_check_size(const transfer *self, size_t size, status *error);

// Fills the pieces. Unless more is to come `after` them, it checks that the client's stream ends
// there. The feed may be NULL.
bool transfer_receive(const transfer *self, rpc_data pieces, feed *parts, status *error);
bool transfer_receive_array(const transfer *self, paged *array, status *error);

// The same for a new array of `size` bytes, which are left where they are if they are shared.
paged *transfer_receive_whole(const transfer *self, size_t size, status *error);

// Ends the call with this message and data.
bool transfer_reply(const transfer *self, const void *message, rpc_data pieces, feed *parts,
                    status *error);

#endif
