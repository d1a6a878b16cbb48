#include "services/rpc/health.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/grpc/health/v1/health.pb-c.h"
#include "services/base/random.h"

#define STATE(name) PB_HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

enum { WATCH_PAUSE_MICROSECONDS = 100000 };

static bool is_offered(const rpc_service *offered, const char *name) {
  while (offered->descriptor && strcmp(offered->descriptor->name, name) != 0) offered++;
  return offered->descriptor || !*name;
}

static bool send_health(rpc_call *call, PbHealthCheckResponse__ServingStatus state, bool last,
                        status *error) {
  PbHealthCheckResponse response = PB_HEALTH_CHECK_RESPONSE__INIT;
  response.status = state;
  return rpc_send(call, &response.base, (rpc_data){0}, last, error);
}

static bool serve_check(void *offered, rpc_call *call, const void *message, status *error) {
  const PbHealthCheckRequest *request = message;
  if (is_offered(offered, request->service)) return send_health(call, STATE(SERVING), true, error);
  return status_fail(error, STATUS_NOT_FOUND, "there is no service '%.200s'", request->service);
}

static bool serve_watch(void *offered, rpc_call *call, const void *message, status *error) {
  const PbHealthCheckRequest *request = message;
  bool is_known = is_offered(offered, request->service);
  if (!send_health(call, is_known ? STATE(SERVING) : STATE(SERVICE_UNKNOWN), false, error))
    return false;
  while (!rpc_is_abandoned(call)) usleep(WATCH_PAUSE_MICROSECONDS);
  return status_fail(error, STATUS_CANCELLED, "the call was cancelled");
}

rpc_service health_service(rpc_service *offered) {
  static const rpc_method methods[] = {
      {"Check", serve_check, RPC_ANYONE}, {"Watch", serve_watch, RPC_ANYONE}, {0}};
  return (rpc_service){&pb_health__descriptor, methods, offered};
}

static bool serve_probe(void *is_ready, rpc_call *call, const void *message, status *error) {
  const char *name = ((const PbHealthCheckRequest *)message)->service;
  bool is_liveness = !strcmp(name, "liveness");
  if (!is_liveness && *name && strcmp(name, "readiness") != 0) {
    return status_fail(error, STATUS_NOT_FOUND, "ask for 'liveness' or 'readiness'");
  }
  bool is_serving = is_liveness || *(atomic_bool *)is_ready;
  return send_health(call, is_serving ? STATE(SERVING) : STATE(NOT_SERVING), true, error);
}

rpc_server *health_start_probes(const char *address, atomic_bool *is_ready, status *error) {
  static const rpc_method methods[] = {{"Check", serve_probe, RPC_ANYONE}, {0}};
  // Nobody has this token, so the limits for callers without credentials hold for all.
  char token[17];
  snprintf(token, sizeof token, "%016" PRIx64, random_identifier());
  rpc_server *server =
      rpc_server_start(address, &(rpc_credentials){.token = token, .insecure = true},
                       &(rpc_service){&pb_health__descriptor, methods, is_ready}, 1, error);
  if (server) rpc_server_limit_buffers(server, RPC_LEAST_BUFFER_BYTES);
  return server;
}
