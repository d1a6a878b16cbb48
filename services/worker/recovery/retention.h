// Which of a job's commits are kept: `keep_last` and `keep_best`. It does no I/O.
//
// A commit's metadata has the job's ranking as of then, under "best": a list of [step, val_loss],
// lowest first. So the choice survives a rewind, and is the same on every rank.
#ifndef SERVICES_WORKER_RECOVERY_RETENTION_H
#define SERVICES_WORKER_RECOVERY_RETENTION_H

#include "services/worker/recovery/survey.h"

// The ranking's best step that has a complete commit, or -1. The survey needs the metadata.
int64_t retention_best(const survey *all);

// Whether a commit from before the newest complete one stays. With `keep_best` the survey needs the
// metadata.
typedef struct retention {
  const job *job;
  const survey *all;
  json_t *progress;
} retention;

retention retention_open(const job *settings, const survey *all);
bool retention_keeps(const retention *self, int64_t step);
void retention_close(retention *self);

#endif
