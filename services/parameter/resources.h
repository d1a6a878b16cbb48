// What all components of a service share.
#ifndef SERVICES_PARAMETER_RESOURCES_H
#define SERVICES_PARAMETER_RESOURCES_H

#include "services/parameter/keepers.h"
#include "services/parameter/paging.h"
#include "services/rpc/credentials.h"

typedef struct resources {
  store *disk;
  pool *threads;
  pager room;
  _Atomic uint64_t last_generation;  // one count for all, so that a name's next owner has others
  uint64_t identity;                 // by which the service knows itself among its peers
  rpc_credentials credentials;       // for calls to peers
  lineage lineage;
  keepers keepers;
  char *leader;         // the address that a replica follows, or NULL
  status leader_error;  // under the catalog's lock
} resources;

#endif
