// Why a connection failed. To gRPC a server that TLS keeps out of reach is as unavailable as one
// that is away, though only the latter is worth waiting for.
#ifndef SERVICES_RPC_HANDSHAKE_H
#define SERVICES_RPC_HANDSHAKE_H

#include "services/rpc/core.h"

// A channel whose connections begin as the credentials say. It sends no token.
grpc_channel *handshake_open(const char *address, const rpc_credentials *own);

// Takes gRPC's account of an unavailable server, and shortens it. If TLS is the cause, makes it
// STATUS_UNAUTHENTICATED with that cause. It may connect once more to find out.
void handshake_explain(const char *address, const rpc_credentials *own, status *failure);

#endif
