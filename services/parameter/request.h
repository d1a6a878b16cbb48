// One call about one component, as its handler sees it.
#ifndef SERVICES_PARAMETER_REQUEST_H
#define SERVICES_PARAMETER_REQUEST_H

#include "services/parameter/handlers.h"
#include "services/parameter/step.h"
#include "services/parameter/transfer.h"

// All of it is released when the handler returns.
typedef struct request {
  catalog *components;
  component *target;
  bool is_created;  // set by Create once the component exists; otherwise its name is freed
  waiter caller;
  transfer in, out;
  definition *definition;
  selection reply_tensors;
  gradient *gradient;
} request;

// One who leaves when the call is abandoned. Only the call's own thread may wait for it.
waiter request_caller(rpc_call *call);

typedef bool request_handler(request *self, const void *message, status *error);

// Runs a handler for the component that the message names, which is new if `creates`, and puts
// that name before any error.
bool request_run(const handlers *context, rpc_call *call, const ProtobufCMessage *message,
                 bool creates, request_handler *handler, status *error);

// Sets `definition`, and holds the writer to the generation that it belongs to.
bool request_identify(request *self, const PbWriter *message, writer *from, status *error);

// Sets `gradient` from the call's data. With no description the stream must just end.
bool request_receive_gradient(request *self, const PbGradient *description, status *error);

// Sets `reply_tensors`, and result->place if the weights can be written straight to the client.
bool request_prepare_weights(request *self, const PbWeightsRequest *wanted, bool knows_type,
                             weights *result, status *error);

// Ends the call with the message and the `reply_tensors` of `source`, which may be NULL.
bool request_reply(const request *self, const void *message, const weights *source, status *error);

// Ends the call with the component's description.
bool request_reply_description(const request *self, const PbDescribeRequest *options,
                               status *error);

#endif
