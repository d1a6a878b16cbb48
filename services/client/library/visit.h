// One public call, from its entry to its return: its patience and its error.
#ifndef SERVICES_CLIENT_LIBRARY_VISIT_H
#define SERVICES_CLIENT_LIBRARY_VISIT_H

#include "services/client/client.h"
#include "services/client/weighpoint.h"

#define VISIT_POLL_SECONDS 0.05

typedef struct visit {
  wp_service *service;  // NULL while connecting and closing
  wp_call *call;
  double timeout_seconds, started_at;
  bool is_interrupted;
  status error;
} visit;

// Public functions read `return visit_end(&now, visit_begin(&now, ...) && work(&now, ...))`.
bool visit_begin(visit *self, wp_service *service, wp_call *call);
bool visit_end(visit *self, bool ok);

// Fails once the caller has been interrupted or has run out of time, or the connection is closed.
bool visit_go_on(visit *self);

rpc_limits visit_limits(visit *self);

// client_call within the visit's limits, and again while the service is away.
bool visit_exchange(visit *self, client_request request, void *response);

// Whether the service may have acted on a call that failed like this, or may still.
bool visit_was_cut_off(const visit *self);

#endif
