// Losses on their way from the last stage of each replica into the journal.
#ifndef SERVICES_WORKER_STAGE_TALLY_H
#define SERVICES_WORKER_STAGE_TALLY_H

#include "services/worker/records/journal.h"
#include "services/worker/team.h"

// Sums of module_pass's fields of these names.
typedef struct tally {
  double loss, count, processed;
} tally;

// With the other replicas: tells the journal of a step, of which `own` is this rank's part. The
// sampler is at that step. *count is what this rank's gradient is a sum over: all replicas' tokens
// or examples, or with tasks its own.
bool tally_step(const team *owner, const sampler *place, int64_t step, tally own, journal *record,
                double *count, status *error);

// Adds one task's figures of an evaluation, as "loss/TASK" and so on.
void tally_add_task(json_t *figures, const char *task, json_t *own);

// With the other ranks: adds their tasks' figures, and "loss", which is the mean over the tasks.
bool tally_tasks(const team *owner, int64_t step, json_t *figures, status *error);

#endif
