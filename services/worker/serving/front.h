// The Modules service: checks a call, and waits at the desk for its answer.
#ifndef SERVICES_WORKER_SERVING_FRONT_H
#define SERVICES_WORKER_SERVING_FRONT_H

#include "services/rpc/server.h"
#include "services/worker/serving/runner.h"

typedef struct front {
  const serving_settings *settings;
  runner *computer;
  desk queue;
} front;

rpc_service front_service(front *self);

#endif
