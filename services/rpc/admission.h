// A server's side of its credentials: how it listens, and what each caller may do.
#ifndef SERVICES_RPC_ADMISSION_H
#define SERVICES_RPC_ADMISSION_H

#include "services/rpc/core.h"
#include "services/rpc/server.h"

// The port that was taken, or 0.
int admission_listen(grpc_server *server, const char *address, const rpc_credentials *own);

// The most that the caller may do, from the call's headers and its connection alone. For
// RPC_ANYONE, `refusal` says why it is no more.
rpc_access admission_judge(const rpc_call *call, const rpc_credentials *own, status *refusal);

#endif
