// Cuts a row of costs into stages that are as even as can be.
#ifndef SERVICES_WORKER_BALANCE_H
#define SERVICES_WORKER_BALANCE_H

#include <stddef.h>

typedef enum balance_aim {
  BALANCE_ALL,       // the least sum of the stages' squares, which keeps each near the mean
  BALANCE_HEAVIEST,  // the lightest heaviest stage
} balance_aim;

// Sets firsts[s] to where stage s begins, and firsts[stages] to `count`, which is at least
// `stages`. No stage is empty. Of cuts that are equally good it takes the earliest.
void balance_cut(const double *costs, size_t count, size_t stages, balance_aim aim, size_t *firsts);

#endif
