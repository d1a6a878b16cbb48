// Memory shared between a client and a server of one user on one host. The client passes a memfd
// over an abstract Unix socket. Neither has a name in the file system, so a crash leaves nothing.
#ifndef SERVICES_RPC_REGION_H
#define SERVICES_RPC_REGION_H

#include <stdint.h>

#include "services/base/buffer.h"

// The client's side.
typedef struct region {
  buffer *memory;
  uint64_t id;  // 0 while no server has it
  int file, connection;
} region;

// Zeroed memory that no server has yet.
bool region_create(region *self, size_t size, status *error);
void region_destroy(region *self);

// Offers it to the server behind this socket. False if that is not on this host or not this user's.
bool region_share(region *self, const char *socket_name);

// False before region_share, and once the server has gone.
bool region_is_shared(const region *self);

// The server's side, with a thread that takes offers.
typedef struct region_registry region_registry;

region_registry *region_registry_start(status *error);
void region_registry_stop(region_registry *self);  // accepts NULL
const char *region_registry_socket(const region_registry *self);

// A reference to a region's memory, or NULL if its client has left.
buffer *region_registry_find(region_registry *self, uint64_t id);

#endif
