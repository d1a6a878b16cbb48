// Copies of tensor data.
#ifndef SERVICES_RPC_COPY_H
#define SERVICES_RPC_COPY_H

#include "services/base/pool.h"
#include "services/rpc/call.h"

// memcpy for a part of a larger copy. If that would not stay in the cache it is written around it,
// which saves reading the target first.
void rpc_copy_part(void *target, const void *source, size_t size, size_t whole_size);

// Between pieces and one run of memory. A piece that is in its place already is left alone.
void rpc_gather(pool *threads, void *run, rpc_data pieces);
void rpc_scatter(pool *threads, rpc_data pieces, const void *run);

// Whether rpc_scatter would change nothing.
bool rpc_match(pool *threads, rpc_data pieces, const void *run);

#endif
