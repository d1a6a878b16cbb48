// The memory, disk and traffic of a job, reckoned before it runs. All sizes are in bytes.
#ifndef SERVICES_WORKER_PLAN_NEEDS_H
#define SERVICES_WORKER_PLAN_NEEDS_H

#include "services/worker/plan/profile.h"

// Of one replica's worker.
typedef struct stage_needs {
  double parameters;
  double gpu, ram;
} stage_needs;

typedef struct job_needs {
  stage_needs stages[PARTITION_MAX_STAGES];
  double workers_ram;  // of all ranks
  double state;        // weights and moments, which a commit needs once more
  double services_ram;
  double store, model;  // on the disk
  // In a step, over all ranks.
  double link_traffic, crossing_traffic, service_traffic;
} job_needs;

bool needs_reckon(const profile *model, const placement *chosen, job_needs *result, status *error);

// For a stage with the layers [first, end): the sum of their sizes, which is quick and nearly what
// needs_reckon says.
double needs_estimate_gpu(const profile *model, int stage, size_t first, size_t end);

// What one machine has. A size that is not known is INFINITY.
typedef struct machine_room {
  double ram, disk, gpu;
  int gpus;
} machine_room;

// The RAM that is left for a service beside the workers.
double needs_service_share(const job_needs *needs, const machine_room *room);

// Refuses with STATUS_EXHAUSTED, the sizes and what to change, if the job cannot run on the
// machine.
bool needs_check(const job *settings, const job_needs *needs, const machine_room *room,
                 status *error);

// Likewise for one worker, of a job whose other processes may be anywhere.
bool needs_check_stage(const job *settings, const stage_needs *needs, const machine_room *room,
                       status *error);

#endif
