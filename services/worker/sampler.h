// Tasks that share components, and which task each rank trains at each step. Pure: every rank draws
// for all, so no message says who trained what.
#ifndef SERVICES_WORKER_SAMPLER_H
#define SERVICES_WORKER_SAMPLER_H

#include "services/worker/module.h"

typedef struct task_entry {
  const char *name;
  double weight;
  int64_t first_step;  // from 1
  int64_t rank;
  size_t components[MODULE_MAX_COMPONENTS];  // each once, in the order in which its passes get them
  size_t component_count;
} task_entry;

typedef struct task_component {
  const char *name;
  size_t *tasks;  // that have it, rising; its ranks are theirs
  size_t task_count;
} task_component;

typedef enum task_sampling { SAMPLING_WEIGHTED, SAMPLING_ROUND_ROBIN } task_sampling;

// Tasks and components are in the order of their names. Every rank has a task from step 1 on.
typedef struct task_table {
  task_entry *tasks;
  size_t count;  // 0 in a job with one model
  task_component *components;
  size_t component_count;
  int64_t ranks;
  task_sampling sampling;
  uint64_t seed;
} task_table;

bool task_table_has_on_rank(const task_table *self, size_t component, int64_t rank);

// Where the component is among the task's, or the number of those if it is not.
size_t task_position_of(const task_entry *task, size_t component);

// A job's state after one of its steps, which follows from the table alone. Starts as {0}.
typedef struct sampler {
  const task_table *table;
  int64_t step;
  int64_t *drawn;     // by rank: its task in that step
  int64_t *trainers;  // by component: the ranks that trained it in that step
  int64_t *turns;     // by task: its steps so far
  int64_t *versions;  // by component: likewise
} sampler;

sampler sampler_start(const task_table *table);  // at step 0
sampler sampler_copy(const sampler *other);
void sampler_clear(sampler *self);

// It replays the steps in between, or to go back, those from the start.
void sampler_seek(sampler *self, int64_t step);

#endif
