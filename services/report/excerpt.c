#include "services/report/excerpt.h"

#include "services/base/memory.h"
#include "services/report/spans.h"

enum { MOST_RANKS = 16, MOST_SPANS_A_RANK = 800, MOST_SPANS = 4800 };

typedef struct excerpt {
  int64_t generation, started;  // of the newest start
  size_t ranks;
  int64_t from_ns, until_ns;
  json_t *timeline;
} excerpt;

static void find_newest(void *context, const spans *start) {
  excerpt *self = context;
  if (start->started < self->started) return;
  self->started = start->started;
  self->generation = start->generation;
}

static bool is_shown(const excerpt *self, const spans *start) {
  return start->generation == self->generation && start->rank < MOST_RANKS;
}

// Ranks write at moments of their own. The stretch is one that all have written, so that a blank
// means that nothing was done.
static void find_end(void *context, const spans *start) {
  excerpt *self = context;
  self->ranks += start->generation == self->generation;
  if (is_shown(self, start))
    self->until_ns = MINIMUM(self->until_ns, start->records[start->count - 1].ended_ns);
}

typedef struct stretch {
  const trace_record *first, *end;
} stretch;

static stretch last_that_fit(const excerpt *self, const spans *start) {
  size_t end = start->count;
  while (end > 1 && start->records[end - 1].began_ns > self->until_ns) end--;
  size_t ranks = MINIMUM(MAXIMUM(self->ranks, 1), MOST_RANKS);
  size_t room = MINIMUM(MOST_SPANS / ranks, MOST_SPANS_A_RANK);
  return (stretch){start->records + end - MINIMUM(end, room), start->records + end};
}

static void find_beginning(void *context, const spans *start) {
  excerpt *self = context;
  if (!is_shown(self, start)) return;
  self->from_ns = MAXIMUM(self->from_ns, last_that_fit(self, start).first->began_ns);
}

static int64_t stage_thread(const spans *start) {
  for (size_t i = 0; i < start->count; i++) {
    if (start->records[i].mark.kind <= TRACE_WAIT_WEIGHTS) return start->records[i].thread;
  }
  return 0;
}

static void add_rank(void *context, const spans *start) {
  excerpt *self = context;
  if (!is_shown(self, start)) return;
  int64_t thread = stage_thread(start);
  json_t *shown = json_array();
  stretch last = last_that_fit(self, start);
  for (const trace_record *each = last.first; each < last.end; each++) {
    if (each->ended_ns <= self->from_ns) continue;
    json_array_append_new(shown, json_pack("[siIIo]", span_name(each), each->thread == thread,
                                           (json_int_t)(each->began_ns - self->from_ns) / 1000,
                                           (json_int_t)(each->ended_ns - each->began_ns) / 1000,
                                           span_details(start, each)));
  }
  json_array_append_new(self->timeline, json_pack("{ss so}", "name", start->name, "spans", shown));
}

bool excerpt_read(const char *folder, json_t *run, status *error) {
  static spans_visitor *const passes[] = {find_newest, find_end, find_beginning, add_rank};
  excerpt self = {.until_ns = INT64_MAX, .timeline = json_array()};
  json_object_set_new(run, "timeline", self.timeline);
  for (size_t i = 0; i < ARRAY_LENGTH(passes); i++) {
    if (!spans_read(folder, passes[i], &self, error)) return false;
  }
  if (self.ranks > MOST_RANKS) {
    json_array_append_new(
        json_object_get(run, "notes"),
        json_sprintf("the timeline has the first %d ranks of %zu; --trace has all", MOST_RANKS,
                     self.ranks));
  }
  return true;
}
