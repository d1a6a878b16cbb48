// gRPC's health service.
#ifndef SERVICES_RPC_HEALTH_H
#define SERVICES_RPC_HEALTH_H

#include "services/rpc/server.h"

// `offered` lists the server's services, ends with {0}, and must outlive the server.
rpc_service health_service(rpc_service *offered);

#endif
