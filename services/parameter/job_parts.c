#include "services/parameter/job_parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/rpc/message.h"

// What one look at a component shows.
typedef struct seen_part {
  uint32_t index;
  uint64_t *steps;  // of its kept commits
  record_id *records;
  size_t count;
} seen_part;

typedef struct survey {
  const char *job;
  uint32_t part_count;  // of the whole job
  seen_part *parts;
  size_t count;
} survey;

static const seen_part *find_part(const survey *self, uint32_t index) {
  for (size_t i = 0; i < self->count; i++) {
    if (self->parts[i].index == index) return &self->parts[i];
  }
  return NULL;
}

static void look_at(component *each, void *context) {
  survey *self = context;
  pthread_mutex_lock(&each->lock);
  const PbJobPart *place = each->state ? each->state->definition->message->job_part : NULL;
  if (place && !strcmp(place->job, self->job) && !find_part(self, place->index)) {
    const history *past = &each->history;
    seen_part seen = {place->index, memory_new(uint64_t, past->count),
                      memory_new(record_id, past->count)};
    for (size_t i = 0; i < past->count && !each->is_arriving; i++) {
      if (!history_info(&past->commits[i])->keep) continue;
      seen.steps[seen.count] = history_info(&past->commits[i])->tag;
      seen.records[seen.count++] = past->commits[i].id;
    }
    memory_append(self->parts, self->count) = seen;
    self->part_count = MAXIMUM(self->part_count, place->count);
  }
  pthread_mutex_unlock(&each->lock);
}

static survey take_survey(catalog *components, const char *job) {
  survey self = {job};
  catalog_each(components, look_at, &self);
  return self;
}

static void clear_survey(survey *self) {
  for (size_t i = 0; i < self->count; i++) {
    free(self->parts[i].steps);
    free(self->parts[i].records);
  }
  free(self->parts);
}

// 0 if it has none.
static record_id find_record(const seen_part *part, uint64_t step) {
  for (size_t i = 0; i < part->count; i++) {
    if (part->steps[i] == step) return part->records[i];
  }
  return 0;
}

static int compare_steps(const void *a, const void *b) {
  return (*(const uint64_t *)a > *(const uint64_t *)b) -
         (*(const uint64_t *)a < *(const uint64_t *)b);
}

// Those that all parts here have, in rising order, for free().
static uint64_t *list_shared(const survey *self, size_t *count) {
  uint64_t *steps = NULL;
  *count = 0;
  for (size_t i = 0; self->count && i < self->parts[0].count; i++) {
    uint64_t step = self->parts[0].steps[i];
    size_t holders = 0;
    while (holders < self->count && find_record(&self->parts[holders], step)) holders++;
    if (holders == self->count) memory_append(steps, *count) = step;
  }
  if (steps) qsort(steps, *count, sizeof *steps, compare_steps);
  return steps;
}

PbWatchResponse *job_parts_survey(catalog *components, const char *job) {
  survey found = take_survey(components, job);
  PbWatchResponse message = PB_WATCH_RESPONSE__INIT;
  message.part_count = found.part_count;
  for (uint32_t i = 0; i < found.part_count; i++) {
    if (find_part(&found, i)) memory_append(message.parts, message.n_parts) = i;
  }
  message.steps = message.local_steps = list_shared(&found, &message.n_local_steps);
  if (found.count == found.part_count) message.n_steps = message.n_local_steps;
  PbWatchResponse *copy = rpc_copy(&message);
  free(message.local_steps);
  free(message.parts);
  clear_survey(&found);
  return copy;
}

static bool choose_step(const survey *found, const PbPullModelRequest *request, uint64_t *step,
                        status *error) {
  if (!found->count) return status_fail(error, STATUS_NOT_FOUND, "there is no such job");
  size_t count;
  uint64_t *shared = list_shared(found, &count);
  *step = request->commit_case || !count ? request->step : shared[count - 1];
  free(shared);
  return request->commit_case || count ||
         status_fail(error, STATUS_NOT_FOUND, "its components share no commit");
}

// Sets *is_stale if the commit was there a moment ago.
static bool hold_record(store *disk, record_id id, held_parts *result, bool *is_stale,
                        status *error) {
  store_hold *hold = store_hold_take(disk, id, error);
  *is_stale = !hold && error->code == STATUS_NOT_FOUND;
  if (!hold) return false;
  store_bytes manifest = store_hold_manifest(hold);
  PbRecord *record = pb_record__unpack(NULL, manifest.size, manifest.data);
  memory_append(result->parts, result->count) = (held_part){hold, record};
  return record || status_fail(error, STATUS_DAMAGED, "record %" PRIu64 " cannot be read", id);
}

static bool hold_part(store *disk, const survey *found, uint32_t index, held_parts *result,
                      bool *is_stale, status *error) {
  const seen_part *part = find_part(found, index);
  if (!part) {
    return status_fail(error, STATUS_CONFLICT,
                       "this service has %zu of its %u parts, and not part %u", found->count,
                       found->part_count, index);
  }
  record_id id = find_record(part, result->step);
  if (!id)
    return status_fail(error, STATUS_NOT_FOUND, "it keeps no commit of step %" PRIu64,
                       result->step);
  return hold_record(disk, id, result, is_stale, error);
}

static bool hold_component(catalog *components, const PbPullModelRequest *request,
                           held_parts *result, bool *is_stale, status *error) {
  *is_stale = false;
  if (*request->job || request->n_parts) {
    return status_fail(error, STATUS_INVALID, "a request for a component has no job and no parts");
  }
  component *found = catalog_find(components, request->component, error);
  if (!found) return false;
  pthread_mutex_lock(&found->lock);
  const uint64_t *tag = request->commit_case ? &request->step : NULL;
  const history_commit *commit = found->is_arriving ? NULL : history_find_tag(&found->history, tag);
  record_id id = commit ? commit->id : 0;
  if (commit) result->step = history_info(commit)->tag;
  pthread_mutex_unlock(&found->lock);
  component_release(found);
  return id ? hold_record(components->shared.disk, id, result, is_stale, error)
            : status_fail(error, STATUS_NOT_FOUND, "it has no such commit");
}

static bool hold_job(catalog *components, const PbPullModelRequest *request, held_parts *result,
                     bool *is_stale, status *error) {
  survey found = take_survey(components, request->job);
  bool ok = choose_step(&found, request, &result->step, error);
  // The parts are looked at one after another, while the job adds a commit and releases the last.
  *is_stale = !ok && found.count;
  size_t count = request->n_parts ? request->n_parts : found.part_count;
  for (size_t i = 0; ok && i < count; i++) {
    uint32_t index = request->n_parts ? request->parts[i] : (uint32_t)i;
    ok = hold_part(components->shared.disk, &found, index, result, is_stale, error);
  }
  clear_survey(&found);
  return ok;
}

bool job_parts_hold(catalog *components, const PbPullModelRequest *request, const waiter *caller,
                    held_parts *result, status *error) {
  enum { MOST_TRIES = 50, PAUSE_MICROSECONDS = 10000 };
  *result = (held_parts){0};
  if (request->n_parts > DEFINITION_MAX_PARTS) {
    return status_fail(error, STATUS_EXHAUSTED, "a job has at most %d parts", DEFINITION_MAX_PARTS);
  }
  for (int tries = 1;; tries++) {
    bool is_stale;
    if ((*request->component ? hold_component : hold_job)(components, request, result, &is_stale,
                                                          error)) {
      return true;
    }
    if (!is_stale || tries == MOST_TRIES || caller->has_left(caller->context)) return false;
    job_parts_clear(result);
    usleep(PAUSE_MICROSECONDS);
  }
}

void job_parts_clear(held_parts *self) {
  for (size_t i = 0; i < self->count; i++) {
    store_hold_release(self->parts[i].hold);
    rpc_free(self->parts[i].record);
  }
  free(self->parts);
  *self = (held_parts){0};
}
