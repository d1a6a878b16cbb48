// Addresses to listen on.
#ifndef SERVICES_RPC_ADDRESS_H
#define SERVICES_RPC_ADDRESS_H

#include "services/base/status.h"

// Checks that HOST:PORT is well formed and free. gRPC gives no reason when it cannot listen, and
// is content with one of a host's several addresses.
bool address_check_free(const char *address, status *error);

#endif
