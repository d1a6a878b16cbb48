#include "services/rpc/health.h"

#include <string.h>
#include <unistd.h>

#include "proto/grpc/health/v1/health.pb-c.h"

enum { WATCH_PAUSE_MICROSECONDS = 100000 };

static bool is_offered(const rpc_service *offered, const char *name) {
  while (offered->descriptor && strcmp(offered->descriptor->name, name) != 0) offered++;
  return offered->descriptor || !*name;
}

static bool send_health(rpc_call *call, bool is_serving, bool last, status *error) {
  PbHealthCheckResponse response = PB_HEALTH_CHECK_RESPONSE__INIT;
  response.status = is_serving ? PB_HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING
                               : PB_HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVICE_UNKNOWN;
  return rpc_send(call, &response.base, (rpc_data){0}, last, error);
}

static bool serve_check(void *offered, rpc_call *call, const void *message, status *error) {
  const PbHealthCheckRequest *request = message;
  if (is_offered(offered, request->service)) return send_health(call, true, true, error);
  return status_fail(error, STATUS_NOT_FOUND, "there is no service '%.200s'", request->service);
}

static bool serve_watch(void *offered, rpc_call *call, const void *message, status *error) {
  const PbHealthCheckRequest *request = message;
  if (!send_health(call, is_offered(offered, request->service), false, error)) return false;
  while (!rpc_is_abandoned(call)) usleep(WATCH_PAUSE_MICROSECONDS);
  return status_fail(error, STATUS_CANCELLED, "the call was cancelled");
}

rpc_service health_service(rpc_service *offered) {
  static const rpc_method methods[] = {
      {"Check", serve_check, RPC_ANYONE}, {"Watch", serve_watch, RPC_ANYONE}, {0}};
  return (rpc_service){&pb_health__descriptor, methods, offered};
}
