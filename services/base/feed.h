// How a loop gets at arrays that have addresses, but are in memory only a part at a time. It names
// the bytes that it will touch next, and has them brought. A NULL feed says that all is at hand.
#ifndef SERVICES_BASE_FEED_H
#define SERVICES_BASE_FEED_H

#include <stddef.h>

#include "services/base/status.h"

// For one thread, and for times when no other is touching its arrays.
typedef struct feed {
  // Addresses that are not the feed's, such as NULL, are passed over.
  void (*want)(struct feed *self, const void *start, size_t size);
  // Brings what has been wanted since the last time. What it brought then may go.
  bool (*bring)(struct feed *self, status *error);
} feed;

static inline bool feed_fetch(feed *self, const void *start, size_t size, status *error) {
  if (self) self->want(self, start, size);
  return !self || self->bring(self, error);
}

#endif
