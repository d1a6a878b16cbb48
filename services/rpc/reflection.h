// gRPC's server reflection, from the API's descriptors that the build embeds.
#ifndef SERVICES_RPC_REFLECTION_H
#define SERVICES_RPC_REFLECTION_H

#include "services/rpc/server.h"

// `offered` lists the server's services, ends with {0}, and must outlive the server.
rpc_service reflection_service(rpc_service *offered);

// The same under its older name, v1alpha.
rpc_service reflection_alpha_service(rpc_service *offered);

#endif
