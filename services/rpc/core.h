// What the rpc layer's files share about gRPC core.
#ifndef SERVICES_RPC_CORE_H
#define SERVICES_RPC_CORE_H

#include <grpc/grpc.h>

#include "services/rpc/channel.h"
#include "services/rpc/wire.h"

#define CORE_TOKEN_HEADER "authorization"
#define CORE_TOKEN_SCHEME "Bearer "

struct rpc_call {
  grpc_call *core;
  grpc_completion_queue *queue;  // the call's own, for plucking
  bool is_server;
  bool sent_metadata, received_metadata;
  bool received_end;  // of the other side's messages
  bool has_status;    // sent by a server, received by a client
  wire_message inbox;

  // A server's batch that completes when the call is over.
  bool closed;
  int cancelled;
  bool may_write;

  // A client's.
  const char *address;
  const rpc_credentials *credentials;
  grpc_metadata *token;  // or NULL
  rpc_limits limits;
  double next_check_at;  // for an interruption
  status outcome;
  grpc_metadata_array metadata;
};

// Starts gRPC, once.
void core_start(void);

// The settings that channels and servers share, and one more. The caller frees `args`.
grpc_channel_args core_settings_with(grpc_arg more);

// Runs a batch to its end, and returns whether it succeeded.
bool core_run(rpc_call *call, const grpc_op *operations, size_t count);

// On a server: ends the call with this status, unless it has one.
void core_send_status(rpc_call *call, const status *outcome);

// On a client: waits for the call's status. False, with `error` set, unless that is success.
bool core_receive_status(rpc_call *call, status *error);

grpc_status_code core_code_to_grpc(status_code code);

rpc_call *core_call_create(void);
void core_call_destroy(rpc_call *call);

#endif
