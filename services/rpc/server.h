// A gRPC server on which each call has a thread to itself, so handlers may block.
#ifndef SERVICES_RPC_SERVER_H
#define SERVICES_RPC_SERVER_H

#include "services/rpc/call.h"
#include "services/rpc/credentials.h"

enum { RPC_MAX_CALLS = 1024 };  // at once; more are refused

typedef struct rpc_server rpc_server;

// Gets the call's first message, which the server frees, and answers with rpc_send. If it fails,
// the call ends with its error.
typedef bool rpc_handler(void *context, rpc_call *call, const void *request, status *error);

// Who may call a method. Each includes those before it.
typedef enum rpc_access { RPC_WRITERS, RPC_READERS, RPC_ANYONE } rpc_access;

typedef struct rpc_method {
  const char *name;  // as the .proto gives it
  rpc_handler *handler;
  rpc_access access;
} rpc_method;

typedef struct rpc_service {
  const ProtobufCServiceDescriptor *descriptor;
  const rpc_method *methods;  // ends with {0}
  void *context;
} rpc_service;

// `address` is HOST:PORT, and port 0 takes a free one. The services are copied, as are the
// credentials, which may be NULL and must be enough for the host.
rpc_server *rpc_server_start(const char *address, const rpc_credentials *credentials,
                             const rpc_service *services, size_t count, status *error);

// gRPC tells a message's size only once it has all of it, so this is what bounds its buffers for
// all calls together. Senders are slowed as it is neared, and past it calls are ended as exhausted.
enum { RPC_LEAST_BUFFER_BYTES = 512 << 20, RPC_DEFAULT_BUFFER_BYTES = 1 << 30 };
void rpc_server_limit_buffers(rpc_server *self, size_t bytes);

// HOST:PORT, with the port that was taken.
const char *rpc_server_address(const rpc_server *self);

// Gives the calls under way `grace_seconds` to end, cancels the rest, and waits for their handlers.
// Accepts NULL.
void rpc_server_stop(rpc_server *self, double grace_seconds);

#endif
