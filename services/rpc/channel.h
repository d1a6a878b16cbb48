// A client's connection to one server. Threads may share it.
#ifndef SERVICES_RPC_CHANNEL_H
#define SERVICES_RPC_CHANNEL_H

#include "services/rpc/call.h"
#include "services/rpc/credentials.h"

typedef struct rpc_channel rpc_channel;

// It connects when it is first used, and again after a break. The credentials are copied, and may
// be NULL. If they are not enough for the address, it never connects and every call says why.
rpc_channel *rpc_channel_create(const char *address, const rpc_credentials *credentials);
void rpc_channel_destroy(rpc_channel *self);  // accepts NULL

// When a call gives up. {0} never does.
typedef struct rpc_limits {
  double timeout_seconds;
  // Asked, on the caller's thread, some twenty times a second while the call waits.
  bool (*interrupted)(void *context);
  void *context;
} rpc_limits;

// `method` is the name that the .proto gives it.
rpc_call *rpc_start(rpc_channel *channel, const ProtobufCServiceDescriptor *service,
                    const char *method, const rpc_limits *limits);

// Frees a client's call, cancelling it if it is not over. Accepts NULL.
void rpc_close(rpc_call *call);

#endif
