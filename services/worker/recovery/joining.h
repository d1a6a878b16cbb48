// How a rank waits for its services and its partners, at its start and after every break.
#ifndef SERVICES_WORKER_RECOVERY_JOINING_H
#define SERVICES_WORKER_RECOVERY_JOINING_H

#include "services/worker/team.h"

// What a process knows of its place in the job, from one generation to the next.
typedef struct membership {
  const json_t *identity;
  const atomic_bool *stop;  // ends a wait, with STATUS_CANCELLED
  double patience_seconds;  // for a service, before the first meeting; 0 has no end
  double handover_seconds;  // for another job of this name to end, likewise
  uint64_t tenure;          // Join's
  status last_break;        // what ended the last generation, if not a pause
} membership;

// Sets the team's generation, and *met to the answer, for rpc_free. It refuses if a rank has
// another identity, or has failed for good. Partners do not come back to a job whose last commit is
// made: it then succeeds with NULL.
bool joining_run(team *self, membership *member, const char *address, PbJoinResponse **met,
                 status *error);

#endif
