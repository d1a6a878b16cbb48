// A native model with its data, as a workload.
#ifndef SERVICES_WORKER_NATIVE_NATIVE_H
#define SERVICES_WORKER_NATIVE_NATIVE_H

#include "services/base/buffer.h"
#include "services/worker/job/job.h"
#include "services/worker/workload.h"

// Opens and checks the data, and fits the job's length to it. The job must outlive the result.
// `content`, if it is not NULL, stands for the file that data.text names.
workload *native_open(job *settings, buffer *content, status *error);

// Its data alone, which settles the job's model.context, and with bucketing its micro_batch.
dataset *native_open_data(job *settings, buffer *content, status *error);

// Of what native_open gave.
const dataset *native_data(const workload *public);

#endif
