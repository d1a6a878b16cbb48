// Calls to one parameter service, in the API's own messages. Tensor data goes through shared memory
// when the service is on this host and is this user's, and otherwise in the stream.
// Threads may share a client.
#ifndef SERVICES_CLIENT_CLIENT_H
#define SERVICES_CLIENT_CLIENT_H

#include "proto/jobs.pb-c.h"
#include "proto/parameters.pb-c.h"
#include "services/base/buffer.h"
#include "services/base/pool.h"
#include "services/rpc/channel.h"
#include "services/rpc/message.h"

typedef struct client client;

typedef struct client_options {
  const char *address;
  bool no_shared_memory;               // as is $WEIGHPOINT_SHARED_MEMORY=0
  pool *threads;                       // for copies; may be NULL
  const rpc_credentials *credentials;  // copied; may be NULL
} client_options;

// It connects when it is first used.
client *client_create(const client_options *options);
void client_destroy(client *self);  // accepts NULL
const char *client_address(const client *self);

typedef struct client_request {
  void *message;  // its type says which method is called; its `shared_` fields are the client's
  rpc_data send, receive;
  rpc_limits limits;
  bool is_rare;  // so that no shared memory is set aside for its like
} client_request;

// `response` is NULL, or the address of a pointer that gets the answer, for rpc_free.
bool client_call(client *self, const client_request *request, void *response, status *error);

// Begins a call whose messages the caller sends and receives, for rpc_close.
rpc_call *client_start(const client *self, const client_request *request);

// Whether data of this size would go through shared memory, as far as is known.
bool client_would_share(const client *self, size_t size);

// Memory that the service reads or writes directly, where it can, when a call's data is one piece
// within it. After a call that was cancelled or timed out, the service may still be at it.
// It belongs to the client, and lasts until client_free or client_destroy.
void *client_allocate(client *self, size_t size, status *error);
void client_free(client *self, void *memory);  // accepts NULL

#endif
