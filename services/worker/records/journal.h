// What the last stage records of a run: each step's loss and time, and the validation losses.
#ifndef SERVICES_WORKER_RECORDS_JOURNAL_H
#define SERVICES_WORKER_RECORDS_JOURNAL_H

#include "services/worker/job/job.h"
#include "services/worker/records/metrics.h"
#include "services/worker/records/mix.h"
#include "services/worker/records/patience.h"

// Starts as {0}, and in that state, which is that of the other stages, records nothing.
typedef struct journal {
  metrics *metrics;
  int64_t evaluated;  // the latest step that has had its evaluation
  double loss;        // of the step that is ending
  double processed;   // likewise, as metrics_step has it
  mix mix;
  double step_began;
  json_t *best;  // see recovery/retention.h
  int64_t keep_best;
  patience_tally patience;
  int64_t early_end;   // the step at which early stopping finishes the job, or 0
  int64_t drained_at;  // see schedule.h
} journal;

// `progress` is what journal_checkpoint gave for the commit that the run starts from, or NULL.
int64_t journal_evaluated(const json_t *progress);
int64_t journal_early_end(const json_t *progress);
int64_t journal_drained_at(const json_t *progress);

// Makes it that of a commit at which the pipeline is empty. Earlier steps that still await their
// evaluation go without, since their weights are gone.
void journal_drain(json_t *progress, int64_t step);

bool journal_open(journal *self, const job *settings, const json_t *progress, const drafts *fence,
                  status *error);
void journal_close(journal *self);

bool journal_end_step(journal *self, const schedule *plan, int64_t step, status *error);

// `figures` has "loss" and the task's own, or nothing if there is no held-out data. The time since
// `began` counts towards no step.
bool journal_end_evaluation(journal *self, int64_t step, const json_t *figures, double began,
                            status *error);

// Counts an evaluation towards early stopping, which may set `early_end`.
bool journal_judge(journal *self, const job *settings, const schedule *plan, int64_t step,
                   const json_t *figures, status *error);

// Sets *metadata to JSON for a commit, for free(), with the module's `states` unless they are NULL.
bool journal_checkpoint(journal *self, json_t *states, char **metadata, status *error);

#endif
