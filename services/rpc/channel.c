#include "services/rpc/channel.h"

#include <grpc/credentials.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/rpc/core.h"

#define IDLE_SECONDS 0.002

struct rpc_channel {
  char *address;
  pthread_mutex_t lock;
  grpc_channel *core;
  double used_at;
};

static grpc_channel *open_core(const char *address) {
  const grpc_channel_args *settings = core_start();
  grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
  grpc_channel *core = grpc_channel_create(address, credentials, settings);
  grpc_channel_credentials_release(credentials);
  return core;
}

rpc_channel *rpc_channel_create(const char *address) {
  rpc_channel *self = memory_new(rpc_channel, 1);
  self->core = open_core(address);
  self->address = memory_string(address);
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

// So that a call reaches a server that has restarted. Nothing reads the socket between calls, so
// gRPC has yet to learn of its end; and after a failure gRPC would refuse calls for a while.
static void revive(rpc_channel *self, rpc_call *call) {
  double now = clock_seconds();
  if (now - self->used_at > IDLE_SECONDS) {
    grpc_completion_queue_pluck(call->queue, call, gpr_inf_past(GPR_CLOCK_MONOTONIC), NULL);
  }
  self->used_at = now;
  if (grpc_channel_check_connectivity_state(self->core, false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    grpc_channel_destroy(self->core);
    self->core = open_core(self->address);
  }
}

rpc_call *rpc_start(rpc_channel *channel, const ProtobufCServiceDescriptor *service,
                    const char *method, const rpc_limits *limits) {
  char text[256];
  snprintf(text, sizeof text, "/%s/%s", service->name, method);
  grpc_slice path = grpc_slice_from_copied_string(text);
  rpc_call *call = core_call_create();
  call->address = channel->address;
  call->limits = *limits;
  pthread_mutex_lock(&channel->lock);
  revive(channel, call);
  call->core = grpc_channel_create_call(channel->core, NULL, GRPC_PROPAGATE_DEFAULTS, call->queue,
                                        path, NULL, deadline_after(limits->timeout_seconds), NULL);
  pthread_mutex_unlock(&channel->lock);
  grpc_slice_unref(path);
  return call;
}

void rpc_close(rpc_call *call) {
  if (!call) return;
  if (!call->has_status) rpc_cancel(call);
  core_call_destroy(call);
}
