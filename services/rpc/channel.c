#include "services/rpc/channel.h"

#include <grpc/credentials.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/rpc/core.h"

struct rpc_channel {
  grpc_channel *core;
  char *address;
};

rpc_channel *rpc_channel_create(const char *address) {
  const grpc_channel_args *settings = core_start();
  grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
  rpc_channel *self = memory_new(rpc_channel, 1);
  self->core = grpc_channel_create(address, credentials, settings);
  self->address = memory_string(address);
  grpc_channel_credentials_release(credentials);
  return self;
}

void rpc_channel_destroy(rpc_channel *self) {
  if (!self) return;
  grpc_channel_destroy(self->core);
  free(self->address);
  free(self);
}

static gpr_timespec deadline_after(double seconds) {
  if (!(seconds > 0 && seconds < 1e9)) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros((int64_t)(seconds * 1e6), GPR_TIMESPAN));
}

rpc_call *rpc_start(rpc_channel *channel, const ProtobufCServiceDescriptor *service,
                    const char *method, const rpc_limits *limits) {
  char text[256];
  snprintf(text, sizeof text, "/%s/%s", service->name, method);
  grpc_slice path = grpc_slice_from_copied_string(text);
  rpc_call *call = core_call_create();
  call->address = channel->address;
  call->limits = *limits;
  call->core = grpc_channel_create_call(channel->core, NULL, GRPC_PROPAGATE_DEFAULTS, call->queue,
                                        path, NULL, deadline_after(limits->timeout_seconds), NULL);
  grpc_slice_unref(path);
  return call;
}

void rpc_close(rpc_call *call) {
  if (!call) return;
  if (!call->has_status) rpc_cancel(call);
  core_call_destroy(call);
}
