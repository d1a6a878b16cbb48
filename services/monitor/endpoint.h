// Answers GET /metrics, on a thread of its own, with what the sources of page.h write.
#ifndef SERVICES_MONITOR_ENDPOINT_H
#define SERVICES_MONITOR_ENDPOINT_H

#include <stddef.h>

#include "services/base/keys.h"

// For a table that is read into a struct with the field `const char *metrics`.
#define ENDPOINT_OPTION(type, more)                                                       \
  {"metrics", KEY_TEXT, offsetof(type, metrics),                                          \
   .help =                                                                                \
       "HOST:PORT on which Prometheus can read /metrics, without TLS or a token. Port 0 " \
       "takes a free one." more}

typedef struct endpoint endpoint;

// Accepts NULL, HOST:PORT, and the addresses that household.h gives out.
bool endpoint_check(const char *address, status *error);

// With a NULL address it leaves *self NULL. `offset` is added to a port that is not 0.
bool endpoint_start(endpoint **self, const char *address, int offset, status *error);
void endpoint_stop(endpoint *self);  // accepts NULL

#endif
