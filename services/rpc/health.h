// gRPC's health service.
#ifndef SERVICES_RPC_HEALTH_H
#define SERVICES_RPC_HEALTH_H

#include <stdatomic.h>

#include "services/rpc/server.h"

// `offered` lists the server's services, ends with {0}, and must outlive the server.
rpc_service health_service(rpc_service *offered);

// A server without TLS that answers Check and nothing else, for probes that cannot speak TLS.
// "liveness" is always serving. "readiness" and "" are while the flag, which outlives it, is set.
rpc_server *health_start_probes(const char *address, atomic_bool *is_ready, status *error);

#endif
