// The Parameters service's methods for those who read a job's commits.
#ifndef SERVICES_PARAMETER_READERS_H
#define SERVICES_PARAMETER_READERS_H

#include "services/parameter/catalog.h"
#include "services/rpc/server.h"

// `components` must outlive the server.
rpc_service readers_service(catalog *components);

#endif
