#include "services/worker/stage/trail.h"

#include <stdlib.h>

#include "services/base/memory.h"
#include "services/base/thread.h"

// Bounds how far the stage runs ahead. A pass takes a few, or two a layer if it streams.
enum { ENTRIES = 128 };

// A task, or else a mark.
typedef struct entry {
  trail_task task;
  device_event *event;
  bool is_working;
} entry;

struct trail {
  crew *crew;
  device *gpu;
  entry entries[ENTRIES];
  queue empty, full;
  queue settled;
  pthread_t thread;
  bool has_thread;

  // As of the last mark that was reached.
  device_event *reached;
  double reached_at;
  bool is_working;
  trail_times times;
};

static void pass_time(trail *self, double seconds, bool is_working) {
  *(self->is_working ? &self->times.busy_seconds : &self->times.idle_seconds) += seconds;
  self->is_working = is_working;
}

// The mark trades its event for the one before, which is no longer needed.
static bool reach(trail *self, entry *mark, status *error) {
  const device_streams *streams = self->gpu->table->streams;
  device_event *before = self->reached;
  if (!streams->wait(self->gpu, mark->event, error)) return crew_fail(self->crew, error);
  pass_time(self, streams->seconds(self->gpu, before, mark->event), mark->is_working);
  self->reached = mark->event;
  mark->event = before;
  return true;
}

static void *follow(void *context) {
  trail *self = context;
  status error;
  for (entry *next; queue_take(&self->full, (void *)&next, &error) && next;) {
    if (next->task.run) {
      next->task.run(&next->task);
    } else if (!reach(self, next, &error)) {
      break;
    }
    queue_put(&self->empty, next);
  }
  return NULL;
}

trail *trail_create(crew *threads, device *gpu, status *error) {
  trail *self = memory_new(trail, 1);
  self->crew = self->empty.crew = self->full.crew = self->settled.crew = threads;
  self->gpu = gpu;
  self->reached_at = clock_seconds();
  if (!gpu) return self;
  const device_streams *streams = gpu->table->streams;
  for (entry *each = self->entries; each < self->entries + ENTRIES; each++) {
    each->event = streams->create_event(gpu);
    queue_put(&self->empty, each);
  }
  self->reached = streams->create_event(gpu);
  streams->record(gpu, STREAM_COMPUTE, self->reached);
  self->has_thread = streams->check(gpu, error) && thread_start(&self->thread, follow, self, error);
  if (self->has_thread) return self;
  trail_destroy(self);
  return NULL;
}

void trail_destroy(trail *self) {
  if (!self) return;
  queue_close(&self->full);
  if (self->has_thread) pthread_join(self->thread, NULL);
  device *gpu = self->gpu;
  if (gpu) {
    gpu->table->finish(gpu, &(status){0});
    const device_streams *streams = gpu->table->streams;
    for (size_t i = 0; i < ENTRIES; i++) streams->destroy_event(gpu, self->entries[i].event);
    streams->destroy_event(gpu, self->reached);
  }
  queue_clear(&self->empty);
  queue_clear(&self->full);
  queue_clear(&self->settled);
  free(self);
}

static void add_entry(trail *self, trail_task task, bool is_working) {
  const device_streams *streams = self->gpu->table->streams;
  status error;
  entry *next;
  if (!queue_take(&self->empty, (void *)&next, &error)) return;
  *next = (entry){task, next->event, is_working};
  if (!task.run) streams->record(self->gpu, STREAM_COMPUTE, next->event);
  if (streams->check(self->gpu, &error) || crew_fail(self->crew, &error))
    queue_put(&self->full, next);
}

void trail_mark(trail *self, bool is_working) {
  if (self->gpu) {
    add_entry(self, (trail_task){0}, is_working);
    return;
  }
  double now = clock_seconds();
  pass_time(self, now - self->reached_at, is_working);
  self->reached_at = now;
}

void trail_then(trail *self, trail_task task) {
  if (self->gpu) {
    add_entry(self, task, false);
  } else {
    task.run(&task);
  }
}

static void tell_settled(const trail_task *task) { queue_put(task->context, NULL); }

bool trail_settle(trail *self, status *error) {
  void *nothing;
  trail_then(self, (trail_task){tell_settled, &self->settled});
  return queue_take(&self->settled, (void *)&nothing, error);
}

trail_times trail_take_times(trail *self) {
  trail_times taken = self->times;
  self->times = (trail_times){0};
  return taken;
}
