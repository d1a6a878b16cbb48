// The stage runtime: it drives a module through the schedule.
#ifndef SERVICES_WORKER_STAGE_H
#define SERVICES_WORKER_STAGE_H

#include "services/worker/data/text.h"
#include "services/worker/journal.h"
#include "services/worker/link.h"

typedef struct stage_options {
  const team *team;
  device *device;
  module *module;  // with schedule_slots() slots
  links *links;
  const text *data;
  journal *journal;
  schedule_position start;
  const atomic_bool *stop;
} stage_options;

// Returns when this stage's last step has been taken. That is *end_step, and is not yet committed.
// On failure the crew has failed.
bool stage_run(const stage_options *options, int64_t *end_step, status *error);

#endif
