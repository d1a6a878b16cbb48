// The stage runtime: it drives a module through the schedule.
#ifndef SERVICES_WORKER_STAGE_H
#define SERVICES_WORKER_STAGE_H

#include "services/worker/journal.h"
#include "services/worker/link.h"

typedef struct stage_options {
  const team *team;
  device *device;  // NULL if the module works in the host's memory
  module *module;  // with stage_module_slots() slots
  links *links;
  journal *journal;
  schedule_position start;
} stage_options;

int stage_module_slots(const team *owner);

// Returns when this stage's last step has been taken. That is *end_step, and is not yet committed.
// On failure the crew has failed, and *end_step tells how far the stage came.
bool stage_run(const stage_options *options, int64_t *end_step, status *error);

#endif
