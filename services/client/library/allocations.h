// wp_allocate's memory. Fresh shared pages cost more than a step, so freed blocks are used again.
#ifndef SERVICES_CLIENT_LIBRARY_ALLOCATIONS_H
#define SERVICES_CLIENT_LIBRARY_ALLOCATIONS_H

#include <pthread.h>
#include <stdatomic.h>

#include "services/client/library/visit.h"

enum { ALLOCATIONS_MAX_SPARES = 8 };

// One connection's. Starts as {0}.
typedef struct allocations {
  pthread_mutex_t lock;
  struct allocation *spares[ALLOCATIONS_MAX_SPARES];  // oldest first
  size_t spare_count;
  atomic_int shared_count;
  _Atomic uint64_t retirements;
} allocations;

// For wp_free.
void *allocations_take(visit *now, size_t bytes);

// No block that is in use now will be used again, because the service may still write to it.
void allocations_retire(allocations *self);

void allocations_drop_spares(allocations *self);

#endif
