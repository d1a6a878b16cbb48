// TensorBoard's event files. Each holds TFRecords of tensorflow.Event messages, here in the order
// of their steps. Every start of training begins a file, since readers never go back in one.
#ifndef SERVICES_WORKER_RECORDS_EVENT_FILE_H
#define SERVICES_WORKER_RECORDS_EVENT_FILE_H

#include "services/worker/records/step_file.h"

#define EVENT_FILE_FOLDER "tensorboard"

// Cuts the earlier files off after `last_step`, and tells readers that are running to forget what
// came after *found_step, the last step that is left. Close it with step_file_close.
bool event_file_open(step_file *self, const drafts *fence, int64_t last_step, int64_t *found_step,
                     status *error);

// Adds one event to `records`, with a scalar for each number among the object's values.
void event_file_encode(FILE *records, int64_t step, const json_t *scalars);

#endif
