// One rank of a training job.
#ifndef SERVICES_WORKER_WORKER_H
#define SERVICES_WORKER_WORKER_H

#include <stdatomic.h>

#include "services/rpc/credentials.h"
#include "services/worker/job/job.h"
#include "services/worker/workload.h"

typedef struct worker_options {
  const job *job;  // with at least one service
  workload *work;
  int rank;                     // replica * stages + stage
  int local_rank, local_ranks;  // among the job's workers on this machine, which share its devices
  const char *host;             // where the other stages can reach this one
  const rpc_credentials *credentials, *link_credentials;  // for services, and for other stages
  // Raised, say by a signal handler, to have the whole job commit and this rank end. Ranks whose
  // flag is not raised then wait for it to come back.
  const atomic_bool *stop;
  double patience_seconds;  // for the services, until the ranks have first met; 0 has no end
  double handover_seconds;  // for the end of a running job of this name that has other settings
} worker_options;

// Of the run's folder.
static inline bool worker_is_writer(const worker_options *options) {
  return options->rank == options->job->stages - 1;
}

// Resumes from the job's newest complete commit, or starts it. The first replica's last stage
// writes metrics.jsonl, and model/ when all steps are done. `*steps_done` is less than the job's
// steps after a stop, but not when early stopping has finished the job.
//
// It heals: when a partner or a service is lost, or the module fails with STATUS_UNAVAILABLE, it
// destroys the module, waits for all ranks, and goes back to that commit. Any other failure ends
// all ranks, the others with STATUS_CANCELLED. So does `stop` for this rank, if it cannot commit.
bool worker_run(const worker_options *options, int64_t *steps_done, status *error);

#endif
