// Runs a job's service and workers on this machine, starts again those that die or hang, and sees
// them to their end.
#ifndef SERVICES_CLI_SUPERVISOR_H
#define SERVICES_CLI_SUPERVISOR_H

#include "services/cli/arguments.h"
#include "services/monitor/household.h"
#include "services/worker/job/job.h"

// `memory_bytes` is the service's --memory.
// `words` give `plan` when workers read them. The service keeps its store in `state`, and is not
// started if the job names services. No process is left when this returns.
outcome supervisor_run(const job *plan, const job_words *words, const char *state,
                       size_t memory_bytes, household *watched, status *error);

#endif
