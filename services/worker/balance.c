#include "services/worker/balance.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"

// Sums of the same squares in another order differ by less, and must count as equal.
static const double ROUNDING = 1e-14;

// The best way to give the costs before some end to a number of stages.
typedef struct split {
  double burden;
  size_t start;  // of the last of these stages
} split;

static double add_stage(balance_aim aim, double burden, double cost) {
  return aim == BALANCE_ALL ? burden + cost * cost : fmax(burden, cost);
}

void balance_cut(const double *costs, size_t count, size_t stages, balance_aim aim,
                 size_t *firsts) {
  size_t ends = count + 1;
  double *below = memory_new(double, ends);
  split *best = memory_new(split, stages * ends);
  for (size_t end = 1; end < ends; end++) {
    below[end] = below[end - 1] + costs[end - 1];
    best[end].burden = add_stage(aim, 0, below[end]);
  }
  for (size_t stage = 1; stage < stages; stage++) {
    const split *before = &best[(stage - 1) * ends];
    for (size_t end = stage + 1; end < ends; end++) {
      split *here = &best[stage * ends + end];
      *here = (split){INFINITY, stage};
      for (size_t start = stage; start < end; start++) {
        double burden = add_stage(aim, before[start].burden, below[end] - below[start]);
        if (burden < here->burden * (1 - ROUNDING)) *here = (split){burden, start};
      }
    }
  }
  firsts[stages] = count;
  for (size_t stage = stages; stage-- > 0;)
    firsts[stage] = best[stage * ends + firsts[stage + 1]].start;
  free(best);
  free(below);
}
