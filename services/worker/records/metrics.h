// A run's metrics.jsonl, with one line a step, and the progress shown on standard error.
#ifndef SERVICES_WORKER_RECORDS_METRICS_H
#define SERVICES_WORKER_RECORDS_METRICS_H

#include <jansson.h>
#include <stdint.h>

#include "services/base/status.h"
#include "services/worker/records/drafts.h"

#define METRICS_FILE "metrics.jsonl"
#define METRICS_HELD_OUT "val_"  // begins the names of an evaluation's figures

typedef struct metrics metrics;

typedef struct metrics_options {
  const char *out;
  const drafts *fence;  // open on `out`
  int64_t steps, tokens_per_step;
  bool counts_examples;  // in place of tokens
  // What metrics_checkpoint gave for the commit that the run resumes from, or NULL at the start.
  // Lines that were written after it are dropped.
  const json_t *checkpoint;
} metrics_options;

metrics *metrics_open(const metrics_options *options, status *error);

// The step of the last whole line of a run's file, or 0.
int64_t metrics_last_step(const char *out);

void metrics_close(metrics *self);  // accepts NULL; ends the progress bar's line

typedef struct metrics_step {
  int64_t step;  // from 1
  double loss, seconds;
  // Its val_loss is still to come: this line and those after it wait for metrics_validate.
  bool awaits_validation;
  double processed;     // its tokens or examples, or 0 for the options' number
  json_t *figures;      // more for its line, or NULL
  const char *summary;  // a line to show now and then, or NULL
} metrics_step;

bool metrics_record(metrics *self, const metrics_step *step, status *error);

// JSON has no numbers that are not finite, so those are null.
json_t *metrics_number(double value);

// Gives the oldest waiting line an evaluation's figures: "loss" becomes val_loss, and so on.
bool metrics_validate(metrics *self, const json_t *figures, status *error);

// The job is to end at this step.
void metrics_shorten(metrics *self, int64_t steps);

// That of the file's last line, unless the user has cut it.
int64_t metrics_written_step(const metrics *self);

// The step of the oldest waiting line, or 0.
int64_t metrics_awaited_step(const metrics *self);

// Syncs the file, and returns what a resume needs, waiting lines included. The caller owns it.
json_t *metrics_checkpoint(metrics *self, status *error);

// Lets a checkpoint's lines from before this step wait no longer. Accepts NULL.
void metrics_forgo_validations(json_t *checkpoint, int64_t step);

#endif
