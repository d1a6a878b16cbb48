// The stage runtime: it drives a module through the schedule.
#ifndef SERVICES_WORKER_STAGE_STAGE_H
#define SERVICES_WORKER_STAGE_STAGE_H

#include "services/worker/links/link.h"
#include "services/worker/links/routes.h"
#include "services/worker/records/journal.h"
#include "services/worker/stage/reporter.h"

typedef struct stage_options {
  const team *team;
  device *device;  // NULL if the module works in the host's memory
  module *module;  // with job_module_slots() slots
  links *links;
  routes *routes;
  journal *journal;
  reporter *reports;
  schedule_position start;
} stage_options;

typedef struct stage_reach {
  int64_t step;   // the last that it took, which is not yet committed
  int64_t steps;  // of the whole job, which early stopping may have shortened
} stage_reach;

// Returns when this stage's last step has been taken. On failure the crew has failed, and *reach
// tells how far the stage came.
bool stage_run(const stage_options *options, stage_reach *reach, status *error);

#endif
