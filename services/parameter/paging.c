#include "services/parameter/paging.h"

#include <stdlib.h>

#include "services/parameter/window.h"

typedef struct opened_array {
  paged *array;
  buffer *memory;  // keeps a resident one at its address
  bool is_written;
} opened_array;

static void *open_array(paging *self, paged *array, bool writes) {
  if (!array) return NULL;
  opened_array opened = {paged_retain(array), .is_written = writes};
  void *address;
  bool is_resident = paged_pin(array, &opened.memory, &address);
  memory_append(self->opened, self->count) = opened;
  if (is_resident) return address;
  status error;
  piece_window *window = window_open(array, writes, &error);
  if (!window) {
    if (!self->failure) self->failure = memory_copy(&error, sizeof error);
    return self;  // an address that is never touched
  }
  self->readers = array->owner->readers;
  memory_append(self->windows, self->window_count) = window;
  return window_address(window);
}

const void *paging_read(paging *self, paged *array) { return open_array(self, array, false); }

void *paging_write(paging *self, paged *array) { return open_array(self, array, true); }

static void want(feed *base, const void *start, size_t size) {
  const paging *self = (paging *)base;
  for (size_t i = 0; i < self->window_count; i++) window_want(self->windows[i], start, size);
}

static bool read_missing(void *context, int64_t index, status *error) {
  piece_window *const *window = context;
  size_t rest = (size_t)index;
  for (; rest >= window_missing(*window); window++) rest -= window_missing(*window);
  return window_read(*window, rest, error);
}

static bool check_opened(const paging *self, status *error) {
  if (self->failure) *error = *self->failure;
  return !self->failure;
}

static bool bring(feed *base, status *error) {
  const paging *self = (paging *)base;
  if (!check_opened(self, error)) return false;
  size_t missing = 0;
  for (size_t i = 0; i < self->window_count; i++) {
    if (!window_advance(self->windows[i], error)) return false;
    missing += window_missing(self->windows[i]);
  }
  return pool_try(self->readers, (int64_t)missing, read_missing, (void *)self->windows, error);
}

feed *paging_feed(paging *self) {
  self->feed = (feed){want, bring};
  return self->window_count || self->failure ? &self->feed : NULL;
}

bool paging_end(paging *self, bool ok, status *error) {
  ok = ok && check_opened(self, error);
  for (size_t i = 0; i < self->window_count; i++) ok = window_close(self->windows[i], ok, error);
  for (size_t i = 0; i < self->count; i++) {
    if (ok && self->opened[i].is_written) self->opened[i].array->is_filled = true;
    buffer_release(self->opened[i].memory);
    paged_release(self->opened[i].array);
  }
  free(self->opened);
  free((void *)self->windows);
  free(self->failure);
  *self = (paging){0};
  return ok;
}
