#include "services/worker/crew.h"

#include <stdlib.h>

#include "services/base/memory.h"

bool crew_fail(crew *self, status *error) {
  pthread_mutex_lock(&self->lock);
  if (!self->has_failed) self->failure = *error;
  self->has_failed = true;
  *error = self->failure;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
  return false;
}

bool crew_wait(crew *self, status *error) {
  if (!self->has_failed) pthread_cond_wait(&self->changed, &self->lock);
  if (self->has_failed) *error = self->failure;
  return !self->has_failed;
}

static bool has_failed(void *context) { return ((crew *)context)->has_failed; }

rpc_limits crew_limits(crew *self) {
  return (rpc_limits){.interrupted = has_failed, .context = self};
}

void queue_put(queue *self, void *item) {
  pthread_mutex_lock(&self->crew->lock);
  memory_append(self->items, self->count) = item;
  pthread_mutex_unlock(&self->crew->lock);
  pthread_cond_broadcast(&self->crew->changed);
}

bool queue_take(queue *self, void *item, status *error) {
  bool ok = true;
  *(void **)item = NULL;
  pthread_mutex_lock(&self->crew->lock);
  while (ok && (self->crew->has_failed || (!self->count && !self->is_closed)))
    ok = crew_wait(self->crew, error);
  if (ok && self->count) {
    *(void **)item = self->items[0];
    self->count--;
    for (size_t i = 0; i < self->count; i++) self->items[i] = self->items[i + 1];
  }
  pthread_mutex_unlock(&self->crew->lock);
  return ok;
}

void queue_close(queue *self) {
  pthread_mutex_lock(&self->crew->lock);
  self->is_closed = true;
  pthread_cond_broadcast(&self->crew->changed);
  pthread_mutex_unlock(&self->crew->lock);
}

void queue_clear(queue *self) {
  free((void *)self->items);
  self->items = NULL;
  self->count = 0;
}
