#include "services/worker/fallback.h"

// The oldest complete commit after `step`, or -1.
static int64_t next_complete(const survey *all, int64_t step) {
  int64_t next = -1;
  for (size_t i = 0; all->found[0] && i < all->found[0]->n_commits; i++) {
    int64_t other = (int64_t)all->found[0]->commits[i]->tag;
    if (other > step && (next < 0 || other < next) && survey_is_complete(all, other)) next = other;
  }
  return next;
}

static bool is_copied(const survey *all, int64_t step) {
  for (size_t i = 0; i < all->count; i++) {
    if (survey_find_commit(all->found[i], step)->uncopied) return false;
  }
  return true;
}

bool fallback_keeps(const survey *all, int64_t step) {
  int64_t safe = next_complete(all, -1);
  for (int64_t each = safe; each >= 0; each = next_complete(all, each)) {
    if (is_copied(all, each)) safe = each;
  }
  return step == safe || step == next_complete(all, safe);
}
