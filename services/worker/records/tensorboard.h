// A run's curves for TensorBoard. A thread follows metrics.jsonl and statistics.jsonl, so steps pay
// nothing for it, and whatever a crash left out is made up for. No failure of it reaches the job.
#ifndef SERVICES_WORKER_RECORDS_TENSORBOARD_H
#define SERVICES_WORKER_RECORDS_TENSORBOARD_H

#include <stdint.h>

#include "services/worker/records/drafts.h"

typedef struct tensorboard tensorboard;

// Once both files have dropped the steps that are to be done again. Their lines up to
// `written_step` are final. It may return NULL.
tensorboard *tensorboard_start(const drafts *fence, int64_t written_step);

// Once both have their last lines. Accepts NULL.
void tensorboard_stop(tensorboard *self);

#endif
