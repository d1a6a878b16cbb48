// Ports to listen on.
#ifndef SERVICES_RPC_PORT_H
#define SERVICES_RPC_PORT_H

#include "services/base/status.h"

// Checks that HOST:PORT is well formed and free. gRPC gives no reason when it cannot listen, and
// is content with one of a host's several addresses.
bool port_check_free(const char *address, status *error);

// A socket that listens on HOST:PORT, or -1. *port is the one that it took.
int port_listen(const char *address, int *port, status *error);

#endif
