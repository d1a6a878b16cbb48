#include "services/worker/links/chain.h"

#include <stdlib.h>

#include "services/base/memory.h"
#include "services/base/thread.h"

// A replica works on one piece while the next has the one before, and activations get in between.
enum { PIECE_ELEMENTS = 4 << 20 };

typedef struct span {
  int64_t first, end;
} span;

typedef struct piece {
  span elements;
  device_event *computed;
} piece;

struct chain {
  crew *crew;
  device *gpu;
  route *in, *out;
  float *arrival;  // a piece of the sum so far
  piece *pieces;
  size_t piece_count;
  pthread_t thread;
  bool has_thread;
  queue ready;         // of pieces
  queue summed, idle;  // each gets an item when a step's first piece, which goes last, is done

  // Of the present step.
  const mirror *gradient;
  span *released;
  size_t released_count;
  int64_t unreleased;  // all elements from this one on are released
  size_t pieces_left;  // that are not yet ready
};

// Only the stage's own component: the service adds a tied one's pushes by rank, which goes through
// the stages first. With tasks or absent gradients, who has a gradient changes from step to step.
size_t chain_piece_bytes(const team *owner, const module *computer) {
  if (owner->job->replicas == 1 || owner->job->tasks.count || computer->reports_gradients) return 0;
  int64_t elements = owner->parts[owner->stage].model->tensors.elements;
  return (size_t)MINIMUM(elements, PIECE_ELEMENTS) * sizeof(float);
}

static bool sum_piece(const chain *self, const piece *next, status *error) {
  const device_table *table = self->gpu->table;
  float *values = (float *)self->gradient->array + next->elements.first;
  size_t count = (size_t)(next->elements.end - next->elements.first);
  size_t size = count * sizeof *values;
  if (!table->streams->wait(self->gpu, next->computed, error)) return false;
  if (self->in && (!route_carry(self->in, self->arrival, size, error) ||
                   !table->conduits->add(self->gpu, values, self->arrival, count, error))) {
    return false;
  }
  if (self->out) return route_carry(self->out, values, size, error);
  float *host = (float *)self->gradient->host + next->elements.first;
  return table->transfer(self->gpu, host, values, size, error);
}

static void *run(void *context) {
  chain *self = context;
  status error;
  for (piece *next; queue_take(&self->ready, (void *)&next, &error) && next;) {
    if (!sum_piece(self, next, &error)) {
      crew_fail(self->crew, &error);
    } else if (next == self->pieces) {
      queue_put(&self->summed, self);
      queue_put(&self->idle, self);
    }
  }
  return NULL;
}

chain *chain_create(const team *owner, routes *ways, device *gpu, status *error) {
  chain *self = memory_new(chain, 1);
  *self = (chain){owner->crew, gpu, routes_find(ways, ROUTE_FROM_REPLICA),
                  routes_find(ways, ROUTE_TO_REPLICA)};
  self->ready.crew = self->summed.crew = self->idle.crew = owner->crew;
  queue_put(&self->idle, self);
  int64_t elements = owner->parts[owner->stage].model->tensors.elements;
  for (int64_t first = 0; first < elements; first += PIECE_ELEMENTS) {
    memory_append(self->pieces, self->piece_count) = (piece){
        {first, MINIMUM(first + PIECE_ELEMENTS, elements)}, gpu->table->streams->create_event(gpu)};
  }
  size_t size = (size_t)MINIMUM(elements, PIECE_ELEMENTS) * sizeof(float);
  if (self->in) self->arrival = gpu->table->allocate(gpu, size, error);
  self->has_thread = (!self->in || self->arrival) && thread_start(&self->thread, run, self, error);
  if (self->has_thread) return self;
  chain_destroy(self);
  return NULL;
}

void chain_destroy(chain *self) {
  if (!self) return;
  queue_close(&self->ready);
  if (self->has_thread) pthread_join(self->thread, NULL);
  const device_table *table = self->gpu->table;
  table->release(self->gpu, self->arrival);
  for (size_t i = 0; i < self->piece_count; i++)
    table->streams->destroy_event(self->gpu, self->pieces[i].computed);
  queue_clear(&self->ready);
  queue_clear(&self->summed);
  queue_clear(&self->idle);
  free(self->released);
  free(self->pieces);
  free(self);
}

bool chain_begin(chain *self, const mirror *gradient, status *error) {
  chain *token;
  if (!queue_take(&self->idle, (void *)&token, error)) return false;
  self->gradient = gradient;
  self->released_count = 0;
  self->unreleased = self->pieces[self->piece_count - 1].elements.end;
  self->pieces_left = self->piece_count;
  mirror_zero(gradient);
  // For a step in which this replica computes nothing.
  self->gpu->table->streams->record(self->gpu, STREAM_COMPUTE,
                                    self->pieces[self->piece_count - 1].computed);
  return true;
}

static bool extend_released(chain *self) {
  for (const span *each = self->released; each < self->released + self->released_count; each++) {
    if (each->first >= self->unreleased || each->end < self->unreleased) continue;
    self->unreleased = each->first;
    return true;
  }
  return false;
}

// The pieces keep their order whatever is released when, as a replica may have no last backward.
// The first always waits for chain_finish, so no sum is complete with a failed GPU's part in it.
bool chain_release(chain *self, const float *gradients, int64_t count) {
  uintptr_t offset = (uintptr_t)gradients - (uintptr_t)self->gradient->array;
  if (offset >= self->gradient->size) return false;
  int64_t first = (int64_t)(offset / sizeof *gradients);
  memory_append(self->released, self->released_count) = (span){first, first + count};
  while (extend_released(self)) continue;
  while (self->pieces_left > 1 &&
         self->pieces[self->pieces_left - 1].elements.first >= self->unreleased) {
    piece *next = &self->pieces[--self->pieces_left];
    self->gpu->table->streams->record(self->gpu, STREAM_COMPUTE, next->computed);
    queue_put(&self->ready, next);
  }
  return true;
}

// The GPU is past these pieces' events, as they stand.
bool chain_finish(chain *self, status *error) {
  for (size_t left = self->pieces_left; left > 0; left--)
    queue_put(&self->ready, &self->pieces[left - 1]);
  chain *token;
  return queue_take(&self->summed, (void *)&token, error);
}

bool chain_ends_here(const chain *self) { return !self->out; }
