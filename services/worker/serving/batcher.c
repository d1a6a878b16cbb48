#include "services/worker/serving/batcher.h"

#include <math.h>
#include <stdbool.h>

static bool is_oldest_of_group(const batcher_item *items, size_t position) {
  for (size_t i = position; i-- > 0;) {
    if (items[i].group == items[position].group) return false;
  }
  return true;
}

batcher_choice batcher_choose(const batcher_rule *rule, const batcher_item *items, size_t count,
                              double now, size_t *chosen) {
  for (size_t first = 0; first < count; first++) {
    if (!is_oldest_of_group(items, first)) continue;
    size_t taken = 0;
    int64_t rows = 0;
    bool is_full = false;
    for (size_t i = first; i < count && !is_full; i++) {
      if (items[i].group != items[first].group) continue;
      rows += items[i].rows;
      is_full = rows > rule->most_rows;
      if (!is_full) chosen[taken++] = i;
    }
    if (rows >= rule->least_rows || now >= items[first].arrived_at + rule->wait_seconds) {
      return (batcher_choice){taken, now};
    }
  }
  return (batcher_choice){0, count ? items[0].arrived_at + rule->wait_seconds : INFINITY};
}
