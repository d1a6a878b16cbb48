// When each piece of a job's work would run, from its schedule and its costs. Pure.
#ifndef SERVICES_WORKER_PLAN_TIMELINE_H
#define SERVICES_WORKER_PLAN_TIMELINE_H

#include "services/worker/partition.h"
#include "services/worker/schedule.h"

typedef struct timeline_stage {
  int device;
  double forward_seconds, backward_seconds;  // with any recomputation
} timeline_stage;

typedef struct timeline_component {
  const model_component *model;
  int64_t delay;  // see schedule_delay
  double step_seconds;
} timeline_component;

typedef struct timeline_problem {
  schedule plan;
  const timeline_stage *stages;
  const timeline_component *components;
  size_t component_count;
  bool steps_together;  // as under global clipping
} timeline_problem;

typedef struct timeline_event {
  int stage;
  schedule_action action;
  double start, end;
} timeline_event;

typedef struct timeline {
  timeline_event *events;  // by their start; for free()
  size_t count;
  // A whole number of steps in which the pipeline is neither filling nor draining for good.
  double from, until;
  int64_t micro_batches;  // in that stretch
} timeline;

// Leaves out evaluations, the flushed steps at the start, and the time on the links.
timeline timeline_simulate(const timeline_problem *problem);

// The share of that stretch in which the device works.
double timeline_busy(const timeline *self, const timeline_problem *problem, int device);

#endif
