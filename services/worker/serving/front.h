// The Modules service: checks a call, and waits at the desk for its answer.
#ifndef SERVICES_WORKER_SERVING_FRONT_H
#define SERVICES_WORKER_SERVING_FRONT_H

#include "services/base/page.h"
#include "services/rpc/server.h"
#include "services/worker/serving/runner.h"

typedef struct front {
  const serving_settings *settings;
  runner *computer;
  desk queue;
} front;

rpc_service front_service(front *self);

// A page_source, whose context is a front.
void front_write_metrics(page *target, void *context);

#endif
