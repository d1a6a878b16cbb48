// A wp_service. Handles and allocations refer to it, so it outlives wp_service_free.
#ifndef SERVICES_CLIENT_LIBRARY_CONNECTION_H
#define SERVICES_CLIENT_LIBRARY_CONNECTION_H

#include "services/client/library/allocations.h"
#include "services/client/library/child.h"

struct wp_service {
  atomic_int references;
  atomic_bool is_closed;
  double timeout_seconds, reconnect_seconds;
  child *private_service;  // or NULL
  pool *threads;           // for copies and casts
  client *client;
  allocations memory;
};

// wp_connect, whose first call sends this message.
wp_service *connection_open(const char *where, const wp_connect_options *options, void *greeting,
                            wp_call *call);

wp_service *connection_retain(wp_service *self);
void connection_release(wp_service *self);

#endif
