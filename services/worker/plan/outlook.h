// What a job would do with one placement: its threads, its timeline and its needs.
#ifndef SERVICES_WORKER_PLAN_OUTLOOK_H
#define SERVICES_WORKER_PLAN_OUTLOOK_H

#include "services/worker/plan/needs.h"
#include "services/worker/plan/timeline.h"

// It does not move once it is worked out.
typedef struct outlook {
  const profile *model;
  placement chosen;
  int threads[PARTITION_MAX_STAGES];
  job_needs needs;
  timeline_stage stages[PARTITION_MAX_STAGES];
  model_partition partition;
  timeline_component *components;
  timeline_problem problem;
  timeline run;
} outlook;

// For the job as it is, and for the best cuts and placement on so many devices.
outlook outlook_of_job(const profile *model);
outlook outlook_of_best(const profile *model, int devices, const machine_room *room);

// `parameter_seconds` are profile_time_step's. Call outlook_clear after a failure too.
bool outlook_work_out(outlook *self, double parameter_seconds, status *error);
void outlook_clear(outlook *self);

double outlook_step_seconds(const outlook *self);
double outlook_fullest_gpu(const outlook *self);

#endif
