// A rank's view of its job: the services, the components on them, and agreement with other ranks.
#ifndef SERVICES_WORKER_TEAM_H
#define SERVICES_WORKER_TEAM_H

#include "services/client/client.h"
#include "services/worker/crew.h"
#include "services/worker/job/job_rules.h"
#include "services/worker/records/trace.h"
#include "services/worker/workload.h"

// One of the job's components.
typedef struct part {
  const model_component *model;
  uint32_t index;
  char *name;  // on its service
  client *service;
  uint64_t generation;
  int64_t delay;  // see schedule_delay
  // This rank creates, steps and commits it: its first user, or with tasks rank 0, used or not.
  bool is_owned;
  bool is_summed;  // its replicas' gradients are added up before one push; see chain.h
  size_t use;      // its place in the team's `used`, if it is there
} part;

typedef struct team {
  const job *job;
  workload *work;
  int rank;  // replica * stages + stage
  int stage, replica;
  crew *crew;
  trace *trace;       // or NULL
  schedule schedule;  // of the whole job
  dtype precision;
  bool has_gpu_lag;        // see job_gpu_lag
  uint64_t generation;     // Join's
  atomic_bool is_pausing;  // the job is to commit soon, and to end the generation there

  const rpc_credentials *credentials;
  client **services;
  model_partition partition;       // the workload's
  part *parts;                     // one for each component of the partition
  part *used[PARTITION_MAX_USED];  // by this rank's stage, or by its tasks
  size_t used_count;
} team;

void team_init(team *self, const job *settings, workload *work, int rank,
               const rpc_credentials *credentials, crew *threads);

// Sets the schedule's lag and the components' delays, for a run that has begun on a GPU or not.
void team_choose_lag(team *self, bool is_for_gpu);

void team_clear(team *self);  // accepts {0}

// Whether a call that failed so may work once the service is back.
bool team_is_break(status_code code);

// Gives a call's failure STATUS_UNAVAILABLE, the code on which a job heals, if going back to a
// commit may cure it. Returns false.
bool team_judge(status *error);

// Waits a moment before something is tried again. It fails with the crew, and during a pause, which
// leaves `error` as it is.
bool team_rest(const team *self, status *error);

// Tells all ranks that the job has failed for good, or with "" that it is to pause.
void team_announce(const team *self, const char *failure, rpc_limits limits);

// A call that ends when the crew fails, and whose failure is judged. `request.limits` is ignored.
bool team_call(const team *self, client *service, client_request request, void *response,
               status *error);

typedef struct team_share {
  uint32_t index;
  double value;
} team_share;

// The sum of `total` shares, some of which this rank gives. Each round needs its own name.
bool team_sum(const team *self, const char *round, uint32_t total, const team_share *own,
              size_t own_count, double *sum, status *error);

// Replaces *value by its sum over the stage's replicas, which must all call this.
bool team_sum_replicas(const team *self, const char *purpose, int64_t step, double *value,
                       status *error);

// Likewise, with one item a replica: this one's is given, and the others are set, for free().
bool team_gather_replicas(const team *self, const char *purpose, int64_t step, module_bytes *items,
                          status *error);

// Sets *value to that of rank `from`.
bool team_broadcast(const team *self, const char *round, int from, double *value, status *error);

bool team_barrier(const team *self, const char *round, status *error);

// The API's form of a key's weights.
PbView team_view(const team *self, int64_t ahead);

// A version's declared stashes, as messages that point into this.
typedef struct team_stashes {
  PbView views[SCHEDULE_MAX_STASHES];
  PbDeclaredStash messages[SCHEDULE_MAX_STASHES];
  PbDeclaredStash *list[SCHEDULE_MAX_STASHES];
  size_t count;
} team_stashes;

void team_declare(const team *self, const part *target, int64_t version, team_stashes *result);

// Fills `values` with a component's weights of one version.
bool team_pull(const part *source, int64_t version, PbView view, void *values, rpc_limits limits,
               status *error);

#endif
