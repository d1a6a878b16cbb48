// A run's statistics.jsonl, with one line a step from the stages' reports, and its epochs.jsonl.
#ifndef SERVICES_WORKER_RECORDS_STATISTICS_H
#define SERVICES_WORKER_RECORDS_STATISTICS_H

#include "proto/link.pb-c.h"
#include "services/worker/records/drafts.h"

#define STATISTICS_FILE "statistics.jsonl"
#define EPOCHS_FILE "epochs.jsonl"

typedef struct statistics statistics;

typedef struct statistics_options {
  const drafts *fence;  // of the run's folder; only while it opens
  int stages;
  int64_t steps_per_epoch;  // or 0
  int64_t start_step;       // lines after it are dropped
} statistics_options;

statistics *statistics_open(const statistics_options *options, status *error);
void statistics_close(statistics *self);  // accepts NULL

// Takes each stage's reports in the order of their steps, and writes a line once all have given it.
bool statistics_add(statistics *self, const PbStageReport *report, status *error);

#endif
