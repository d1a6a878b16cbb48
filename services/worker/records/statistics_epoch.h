// An epoch's statistics. They are taken from its steps' lines, so a resume has nothing to restore.
#ifndef SERVICES_WORKER_RECORDS_STATISTICS_EPOCH_H
#define SERVICES_WORKER_RECORDS_STATISTICS_EPOCH_H

#include "services/worker/records/step_file.h"

// The line for the epoch of `length` steps with which the file ends. The caller owns it.
json_t *statistics_sum_epoch(const step_file *steps, int64_t last_step, int64_t length,
                             status *error);

#endif
