// The Parameters service's methods. They only translate between calls and components.
#ifndef SERVICES_PARAMETER_HANDLERS_H
#define SERVICES_PARAMETER_HANDLERS_H

#include "services/parameter/catalog.h"
#include "services/rpc/region.h"
#include "services/rpc/server.h"

typedef struct handlers {
  catalog *components;
  region_registry *regions;
} handlers;

// `self` must outlive the server.
rpc_service handlers_service(handlers *self);

#endif
