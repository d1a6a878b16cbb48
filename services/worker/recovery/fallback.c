#include "services/worker/recovery/fallback.h"

static bool is_copied(const survey *all, int64_t step) {
  for (size_t i = 0; i < all->count; i++) {
    if (survey_find_commit(all->found[i], step)->uncopied) return false;
  }
  return true;
}

bool fallback_keeps(const survey *all, int64_t step) {
  int64_t safe = survey_next_complete(all, -1);
  for (int64_t each = safe; each >= 0; each = survey_next_complete(all, each)) {
    if (is_copied(all, each)) safe = each;
  }
  return step == safe || step == survey_next_complete(all, safe);
}
