#include "services/worker/models/sampling.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"

typedef struct candidate {
  float odds;  // against those of the likeliest
  int32_t token;
} candidate;

static bool precedes(candidate a, candidate b) {
  return a.odds > b.odds || (a.odds == b.odds && a.token < b.token);
}

static void sift_down(candidate *heap, int64_t count, int64_t at) {
  for (int64_t child; (child = 2 * at + 1) < count; at = child) {
    if (child + 1 < count && precedes(heap[child + 1], heap[child])) child++;
    if (!precedes(heap[child], heap[at])) return;
    candidate above = heap[at];
    heap[at] = heap[child];
    heap[child] = above;
  }
}

// Moves the likeliest to the end, the best last, until there are `most` or their odds reach
// `enough`. Returns their number. A heap sorts no more of a large vocabulary than is kept.
static int64_t take_best(candidate *all, int64_t count, int64_t most, double enough) {
  for (int64_t at = count / 2; at-- > 0;) sift_down(all, count, at);
  int64_t left = count;
  for (double sum = 0; count - left < most && sum < enough;) {
    candidate best = all[0];
    all[0] = all[--left];
    all[left] = best;
    sift_down(all, left, 0);
    sum += best.odds;
  }
  return count - left;
}

static double total_odds(const candidate *all, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += all[i].odds;
  return sum;
}

static int32_t draw_among(const sampling *self, candidate *all, int64_t count, double uniform) {
  const candidate *end = all + count;
  int64_t kept = count;
  if (self->top_k && self->top_k < count) kept = take_best(all, count, self->top_k, INFINITY);
  candidate *first = all + count - kept;
  if (self->top_p < 1) {
    first += kept - take_best(first, kept, kept, self->top_p * total_odds(first, kept));
  }
  double left = uniform * total_odds(first, end - first);
  int32_t token = end[-1].token;
  for (const candidate *each = first; each < end && left >= 0; each++) {
    if (each->odds > 0) token = each->token;
    left -= each->odds;
  }
  return token;
}

bool sampling_draw(const sampling *self, const float *logits, int64_t count, double uniform,
                   int32_t *token, status *error) {
  int32_t best = 0;
  for (int32_t i = 0; i < count; i++) {
    if (!isfinite(logits[i])) {
      return status_fail(error, STATUS_INVALID, "the model's output is not finite");
    }
    if (logits[i] > logits[best]) best = i;
  }
  *token = best;
  if (self->temperature == 0) return true;
  candidate *all = memory_new(candidate, (size_t)count);
  for (int32_t i = 0; i < count; i++) {
    all[i] = (candidate){expf((float)((logits[i] - logits[best]) / self->temperature)), i};
  }
  *token = draw_among(self, all, count, uniform);
  free(all);
  return true;
}
