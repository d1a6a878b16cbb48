// Threads for loops whose iterations are independent.
#ifndef SERVICES_BASE_POOL_H
#define SERVICES_BASE_POOL_H

#include <stdint.h>

#include "services/base/status.h"

typedef struct pool pool;

// The processors that this process may use, by its affinity and its cgroup's quota.
int pool_processors(void);

// `threads` counts the caller of pool_run; 0 is pool_processors().
pool *pool_create(int threads);

// Accepts NULL.
void pool_destroy(pool *self);

// Calls task(context, i) for each i in [0, count) and returns when all are done. Several threads
// may call it at once. With a NULL pool the caller does all the work.
typedef void pool_task(void *context, int64_t index);
void pool_run(pool *self, int64_t count, pool_task *task, void *context);

// The same for work that can fail. After the first failure no more is begun.
typedef bool pool_attempt(void *context, int64_t index, status *error);
bool pool_try(pool *self, int64_t count, pool_attempt *attempt, void *context, status *error);

#endif
