// Early stopping: counts the evaluations since a figure last improved. Pure: no I/O and no clock.
#ifndef SERVICES_WORKER_RECORDS_PATIENCE_H
#define SERVICES_WORKER_RECORDS_PATIENCE_H

#include "services/worker/job/job.h"

// Starts as {0}.
typedef struct patience_tally {
  int64_t best_step;  // 0 while there is no `best`
  double best;
  int64_t misses;
} patience_tally;

// Counts an evaluation's figures, whose names lack the "val_". Refuses those without the metric.
bool patience_count(patience_tally *self, const patience_rule *rule, int64_t step,
                    const json_t *figures, status *error);

// For a commit. The caller owns the result.
json_t *patience_save(const patience_tally *self);
patience_tally patience_restore(const json_t *saved);  // accepts NULL

#endif
