// The Replicas service: the side that is followed.
#ifndef SERVICES_PARAMETER_LEADER_H
#define SERVICES_PARAMETER_LEADER_H

#include "services/parameter/catalog.h"
#include "services/rpc/server.h"

// `components` must outlive the server.
rpc_service leader_service(catalog *components);

#endif
