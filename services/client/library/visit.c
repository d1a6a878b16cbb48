#include "services/client/library/visit.h"

#include <string.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/client/library/connection.h"
#include "services/client/library/process.h"

_Static_assert((int)WP_DENIED == STATUS_DENIED && (int)WP_INTERRUPTED == STATUS_CANCELLED &&
                   sizeof(wp_call){0}.message == STATUS_MESSAGE_BYTES,
               "a wp_call holds a status");

static bool is_closed(const visit *self) { return self->service && self->service->is_closed; }

static bool refuse_closed(visit *self) {
  return status_fail(&self->error, STATUS_UNAVAILABLE, "the connection to %s is closed",
                     wp_address(self->service));
}

bool visit_begin(visit *self, wp_service *service, wp_call *call) {
  *self = (visit){service, call, call->timeout_seconds, clock_seconds()};
  if (self->timeout_seconds == 0 && service) self->timeout_seconds = service->timeout_seconds;
  if (!(self->timeout_seconds >= 0)) {
    return status_fail(&self->error, STATUS_INVALID, "a timeout must be 0 or more, not %g",
                       self->timeout_seconds);
  }
  return process_check(&self->error) && (!is_closed(self) || refuse_closed(self));
}

bool visit_end(visit *self, bool ok) {
  self->call->code = ok ? WP_OK : (wp_code)self->error.code;
  const char *message = ok ? "" : self->error.message;
  memcpy(self->call->message, message, strlen(message) + 1);
  return ok;
}

static bool should_stop(void *context) {
  visit *self = context;
  const wp_call *call = self->call;
  if (!self->is_interrupted && call->interrupted) {
    self->is_interrupted = call->interrupted(call->context);
  }
  return self->is_interrupted || is_closed(self);
}

static double seconds_left(const visit *self) {
  return self->started_at + self->timeout_seconds - clock_seconds();
}

static bool refuse_late(visit *self) {
  return status_fail(&self->error, STATUS_DEADLINE, "no answer from %s within %g seconds",
                     self->service ? wp_address(self->service) : "the service",
                     self->timeout_seconds);
}

bool visit_go_on(visit *self) {
  if (!should_stop(self)) {
    return self->timeout_seconds == 0 || seconds_left(self) > 0 || refuse_late(self);
  }
  if (!self->is_interrupted) return refuse_closed(self);
  return status_fail(&self->error, STATUS_CANCELLED, "the call was interrupted");
}

rpc_limits visit_limits(visit *self) {
  double timeout_seconds = self->timeout_seconds > 0 ? MAXIMUM(seconds_left(self), 1e-6) : 0;
  return (rpc_limits){timeout_seconds, should_stop, self};
}

bool visit_was_cut_off(const visit *self) {
  return self->error.code > STATUS_CONFLICT && self->error.code < STATUS_UNAUTHENTICATED;
}

static bool attempt(visit *self, client_request request, void *response) {
  request.limits = visit_limits(self);
  if (client_call(self->service->client, &request, response, &self->error)) return true;
  if (visit_was_cut_off(self) && (request.send.count || request.receive.count)) {
    allocations_retire(&self->service->memory);
  }
  if (self->error.code == STATUS_DEADLINE) return refuse_late(self);
  // Only the caller or a service that is ending cancels a call.
  if (self->error.code == STATUS_CANCELLED && visit_go_on(self)) {
    status_set(&self->error, STATUS_UNAVAILABLE, "%s has stopped", wp_address(self->service));
  }
  return false;
}

// A repeat of one of the others could not tell its own effect from that of another client.
static bool is_safe_to_repeat(const ProtobufCMessage *message) {
  return message->descriptor != &pb_create_request__descriptor &&
         message->descriptor != &pb_delete_request__descriptor &&
         message->descriptor != &pb_set_state_request__descriptor;
}

bool visit_exchange(visit *self, client_request request, void *response) {
  double patience_seconds = self->service->reconnect_seconds;
  double lost_at = 0;
  for (;;) {
    if (attempt(self, request, response)) return true;
    if (self->error.code != STATUS_UNAVAILABLE || !is_safe_to_repeat(request.message)) return false;
    if (lost_at == 0) lost_at = clock_seconds();
    if (!(clock_seconds() - lost_at < patience_seconds) || !visit_go_on(self)) return false;
    usleep((useconds_t)(1e6 * VISIT_POLL_SECONDS));
  }
}
