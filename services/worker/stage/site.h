// Where a stage computes, as the threads that feed it need to know.
#ifndef SERVICES_WORKER_STAGE_SITE_H
#define SERVICES_WORKER_STAGE_SITE_H

#include "services/worker/stage/trail.h"

typedef struct site {
  device *memory;  // has the passes' arrays; NULL for the host
  device *gpu;     // the module's, which copies from the host itself if it is not `memory`; or NULL
  bool overlaps;   // passes stay queued on `gpu`
  trail *trail;
} site;

#endif
