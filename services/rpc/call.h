// One gRPC call, from either side, as blocking functions for one thread at a time.
//
// Field 15 of any message is tensor data. It never passes through protobuf-c: it is sent from the
// caller's memory, and copied once from gRPC's buffers to where it belongs.
#ifndef SERVICES_RPC_CALL_H
#define SERVICES_RPC_CALL_H

#include <protobuf-c/protobuf-c.h>
#include <sys/uio.h>

#include "services/base/status.h"

typedef struct rpc_call rpc_call;

// Tensor data, in pieces that travel end to end.
typedef struct rpc_data {
  const struct iovec *pieces;
  size_t count;
  size_t before, after;  // where it is received in parts: the bytes of the others
} rpc_data;

size_t rpc_data_size(rpc_data data);

// Sends `message` with the data, in as many messages as that needs. It is done with the memory when
// it returns. `last` ends this side's stream, and on a server the call, with success.
bool rpc_send(rpc_call *call, const ProtobufCMessage *message, rpc_data data, bool last,
              status *error);

// On a client: ends its stream with no further message.
bool rpc_send_end(rpc_call *call, status *error);

// The next message, which the caller frees with rpc_free. At the end of a stream that is well it
// succeeds with *message NULL. Data that the previous message still holds is an error.
bool rpc_receive_next(rpc_call *call, const ProtobufCMessageDescriptor *type, void *message,
                      status *error);

// The same, where the end of the stream is an error.
bool rpc_receive(rpc_call *call, const ProtobufCMessageDescriptor *type, void *message,
                 status *error);

// Fills the pieces from the data of the last message and of as many more as that takes.
bool rpc_receive_data(rpc_call *call, rpc_data data, status *error);

// Succeeds if the other side ends its stream with no more data, and on a client, with success.
bool rpc_receive_end(rpc_call *call, status *error);

// Makes whatever the call is doing fail. Any thread may call this.
void rpc_cancel(rpc_call *call);

// On a server: fails with STATUS_DENIED, naming `what`, if the client may only read.
bool rpc_check_writer(const rpc_call *call, const char *what, status *error);

// On a server: whether the client has cancelled, gone away or run past its deadline.
bool rpc_is_abandoned(rpc_call *call);

#endif
