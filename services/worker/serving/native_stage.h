// A stage of a native model, with no data, as a workload to serve.
#ifndef SERVICES_WORKER_SERVING_NATIVE_STAGE_H
#define SERVICES_WORKER_SERVING_NATIVE_STAGE_H

#include "services/worker/serving/serving.h"

// Opening its module fills `schema`. A stage takes "tokens" or "hidden" and gives "hidden", but the
// last also takes "targets" and gives each sequence's summed "loss". Both must outlive the result.
workload *native_stage_open(const job *settings, serving_schema *schema);

#endif
