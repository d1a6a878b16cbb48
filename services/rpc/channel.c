#include "services/rpc/channel.h"

#include <stdio.h>
#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/rpc/core.h"
#include "services/rpc/handshake.h"

#define IDLE_SECONDS 0.002

struct rpc_channel {
  char *address;
  rpc_credentials credentials;
  grpc_metadata token;
  pthread_mutex_t lock;
  grpc_channel *core;
  double used_at;
};

static grpc_channel *open_core(const rpc_channel *self) {
  status refusal;
  if (rpc_credentials_check_channel(&self->credentials, self->address, &refusal)) {
    return handshake_open(self->address, &self->credentials);
  }
  core_start();
  return grpc_lame_client_channel_create(self->address, core_code_to_grpc(refusal.code),
                                         refusal.message);
}

rpc_channel *rpc_channel_create(const char *address, const rpc_credentials *credentials) {
  rpc_channel *self = memory_new(rpc_channel, 1);
  self->address = memory_string(address);
  self->credentials = rpc_credentials_copy(credentials);
  self->core = open_core(self);
  if (self->credentials.token) {
    char *value = memory_format(CORE_TOKEN_SCHEME "%s", self->credentials.token);
    self->token = (grpc_metadata){grpc_slice_from_static_string(CORE_TOKEN_HEADER),
                                  grpc_slice_from_copied_string(value)};
    free(value);
  }
  return self;
}

void rpc_channel_destroy(rpc_channel *self) {
  if (!self) return;
  grpc_channel_destroy(self->core);
  grpc_slice_unref(self->token.value);
  rpc_credentials_clear(&self->credentials);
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
    self->core = open_core(self);
  }
}

rpc_call *rpc_start(rpc_channel *channel, const ProtobufCServiceDescriptor *service,
                    const char *method, const rpc_limits *limits) {
  char text[256];
  snprintf(text, sizeof text, "/%s/%s", service->name, method);
  grpc_slice path = grpc_slice_from_copied_string(text);
  rpc_call *call = core_call_create();
  call->address = channel->address;
  call->credentials = &channel->credentials;
  call->token = channel->credentials.token ? &channel->token : NULL;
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
