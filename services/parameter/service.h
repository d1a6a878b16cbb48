// The parameter service, running on threads of its own in the calling process.
#ifndef SERVICES_PARAMETER_SERVICE_H
#define SERVICES_PARAMETER_SERVICE_H

#include <stdatomic.h>
#include <stddef.h>

#include "services/rpc/credentials.h"

typedef struct service service;

typedef struct service_options {
  const char *data;         // the store's folder
  const char *listen;       // HOST:PORT; port 0 takes a free one
  size_t memory_bytes;      // past it, arrays lie in the store; 0: most of the machine's
  int threads;              // for steps; 0: one for each processor
  bool takes_no_steps;      // so moments need not be brought into memory
  bool uses_gpu;            // steps run on the first GPU
  const size_t *gpu_bytes;  // for states there; NULL: half of its memory
  char *const *peers;  // HOST:PORT of services from which it loads what is missing or older here
  size_t peer_count;
  const char *follow;  // HOST:PORT of the service whose replica it is, or NULL
  const char *mirror;  // a second folder for its commits, or NULL
  const rpc_credentials *credentials, *peer_credentials;  // to listen, and to call; may be NULL
  // The peers are its replicas. Until the store has once had all that each has, it waits for them.
  bool leads_peers;
  double grace_seconds;               // for its jobs to commit when it stops; 0: the default
  bool (*is_stopped)(void *context);  // ends the loading from peers, and the start; may be NULL
  void *context;
  atomic_bool *is_ready;  // set while it answers calls, by a replica once it has caught up; or NULL
} service_options;

// Whether a service has been started on this folder before.
bool service_has_store(const char *folder);

// Whether this folder is a mirror from which a part of the job can be restored, or with NULL
// anything.
bool service_has_mirror(const char *folder, const char *job);

// Returns once every stored component is loaded and calls are being answered.
service *service_start(const service_options *options, status *error);

// HOST:PORT, with the port that was taken.
const char *service_address(const service *self);

// Cancels the calls under way, commits what has not been, and frees the service, also on failure.
bool service_stop(service *self, status *error);

#endif
