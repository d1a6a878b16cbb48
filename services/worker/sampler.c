#include "services/worker/sampler.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/base/random.h"

// Sets the draws apart from the seed's other uses, whose counters start at 0.
static const uint64_t SAMPLER_STREAM = UINT64_MAX - 1;

bool task_table_has_on_rank(const task_table *self, size_t component, int64_t rank) {
  const task_component *shared = &self->components[component];
  for (size_t i = 0; i < shared->task_count; i++) {
    if (self->tasks[shared->tasks[i]].rank == rank) return true;
  }
  return false;
}

size_t task_position_of(const task_entry *task, size_t component) {
  size_t position = 0;
  while (position < task->component_count && task->components[position] != component) position++;
  return position;
}

static size_t count_numbers(const task_table *table) {
  return (size_t)table->ranks + table->count + 2 * table->component_count;
}

sampler sampler_start(const task_table *table) {
  sampler made = {table, .drawn = memory_new(int64_t, count_numbers(table))};
  made.trainers = made.drawn + table->ranks;
  made.turns = made.trainers + table->component_count;
  made.versions = made.turns + table->count;
  return made;
}

sampler sampler_copy(const sampler *other) {
  sampler made = sampler_start(other->table);
  made.step = other->step;
  memcpy(made.drawn, other->drawn, count_numbers(other->table) * sizeof *made.drawn);
  return made;
}

void sampler_clear(sampler *self) {
  free(self->drawn);
  *self = (sampler){0};
}

static double share_of(const sampler *self, const task_entry *task) {
  if (task->first_step > self->step) return 0;
  return self->table->sampling == SAMPLING_WEIGHTED ? task->weight : 1;
}

static double choose_point(const sampler *self, int64_t rank, double total) {
  if (self->table->sampling == SAMPLING_ROUND_ROBIN)
    return (double)((self->step - 1) % (int64_t)total);
  uint64_t key = random_bits(random_bits(self->table->seed, SAMPLER_STREAM), (uint64_t)rank);
  return total * random_uniform(key, (uint64_t)self->step);
}

// A rank's tasks lie end to end, each as long as its share, and a point on that line picks one.
static void draw(sampler *self, double *points) {
  const task_table *table = self->table;
  const task_entry *end = table->tasks + table->count;
  memset(points, 0, (size_t)table->ranks * sizeof *points);
  for (const task_entry *task = table->tasks; task < end; task++)
    points[task->rank] += share_of(self, task);
  for (int64_t rank = 0; rank < table->ranks; rank++)
    points[rank] = choose_point(self, rank, points[rank]);
  for (const task_entry *task = table->tasks; task < end; task++) {
    double share = share_of(self, task);
    if (share > 0 && points[task->rank] >= 0) self->drawn[task->rank] = task - table->tasks;
    points[task->rank] -= share;
  }
}

static void count_turns(sampler *self) {
  const task_table *table = self->table;
  memset(self->trainers, 0, table->component_count * sizeof *self->trainers);
  for (int64_t rank = 0; rank < table->ranks; rank++) {
    const task_entry *task = &table->tasks[self->drawn[rank]];
    self->turns[self->drawn[rank]]++;
    for (size_t i = 0; i < task->component_count; i++) {
      if (self->trainers[task->components[i]]++ == 0) self->versions[task->components[i]]++;
    }
  }
}

void sampler_seek(sampler *self, int64_t step) {
  if (!self->table->count || step == self->step) return;
  if (step < self->step) {
    memset(self->drawn, 0, count_numbers(self->table) * sizeof *self->drawn);
    self->step = 0;
  }
  double *points = memory_new(double, (size_t)self->table->ranks);
  while (self->step < step) {
    self->step++;
    draw(self, points);
    count_turns(self);
  }
  free(points);
}
