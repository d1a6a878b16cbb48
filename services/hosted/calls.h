// Failures, between a wp_call and a status.
#ifndef SERVICES_HOSTED_CALLS_H
#define SERVICES_HOSTED_CALLS_H

#include <stdio.h>

#include "services/base/status.h"
#include "services/hosted/weighpoint_rank.h"

// Both return `ok`.
static inline bool call_tell(bool ok, const status *error, wp_call *call) {
  if (!call) return ok;
  call->code = ok ? WP_OK : (wp_code)error->code;
  snprintf(call->message, sizeof call->message, "%s", ok ? "" : error->message);
  return ok;
}

static inline bool call_heed(bool ok, const wp_call *call, status *error) {
  status_code code = call->code ? (status_code)call->code : STATUS_INTERNAL;
  return ok || status_fail(error, code, "%.*s", (int)sizeof call->message, call->message);
}

#endif
