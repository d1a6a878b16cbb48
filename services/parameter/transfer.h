// A call's tensor data, whether it travels in the stream or lies in memory that the client shares.
#ifndef SERVICES_PARAMETER_TRANSFER_H
#define SERVICES_PARAMETER_TRANSFER_H

#include "proto/parameters.pb-c.h"
#include "services/base/pool.h"
#include "services/rpc/call.h"
#include "services/rpc/region.h"

typedef struct transfer {
  rpc_call *call;
  pool *threads;
  buffer *region;  // NULL if the data is in the stream
  struct iovec shared;
} transfer;

// `shared` may be NULL. The caller closes `self`, also on failure.
bool transfer_open(transfer *self, region_registry *regions, const PbSharedBytes *shared,
                   status *error);
void transfer_close(transfer *self);

// Refuses shared bytes that are not exactly this many.
bool transfer_check_size(const transfer *self, size_t size, status *error);

// Fills the pieces, and checks that the client's stream ends there.
bool transfer_receive(const transfer *self, rpc_data pieces, status *error);

// The same for `size` bytes, which are left where they are if they are shared.
buffer *transfer_receive_whole(const transfer *self, size_t size, const void **data, status *error);

// Ends the call with this message and data.
bool transfer_reply(const transfer *self, const void *message, rpc_data pieces, status *error);

#endif
