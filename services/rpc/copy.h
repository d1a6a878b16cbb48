// Threaded copies between tensor data in pieces and one run of memory, for shared regions.
// Every piece holds whole elements, and one that is in its place already is left alone.
#ifndef SERVICES_RPC_COPY_H
#define SERVICES_RPC_COPY_H

#include "services/base/pool.h"
#include "services/rpc/call.h"

void rpc_gather(pool *threads, void *run, rpc_data pieces);
void rpc_scatter(pool *threads, rpc_data pieces, const void *run);

#endif
