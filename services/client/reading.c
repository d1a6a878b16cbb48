#include "services/client/reading.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/rpc/tensors.h"

// For a job that releases a commit between the look at it and the hold on it.
enum { MOST_TRIES = 100, PAUSE_MICROSECONDS = 5000 };

typedef struct survey {
  const reading_source *source;
  PbWatchResponse **answers;  // by service
  uint32_t part_count;
} survey;

static bool take_survey(survey *self, const reading_source *source, status *error) {
  *self = (survey){source, memory_new(PbWatchResponse *, source->count)};
  PbWatchRequest message = PB_WATCH_REQUEST__INIT;
  message.job = (char *)source->job;
  message.once = true;
  client_request request = {&message, .limits = source->limits};
  for (size_t i = 0; i < source->count; i++) {
    if (!client_call(source->services[i], &request, (void *)&self->answers[i], error)) return false;
    self->part_count = MAXIMUM(self->part_count, self->answers[i]->part_count);
  }
  return true;
}

static void clear_survey(survey *self) {
  for (size_t i = 0; i < self->source->count; i++) rpc_free(self->answers[i]);
  free((void *)self->answers);
}

// A service that has the part, with that commit unless `step` is NULL; or NULL.
static client *find_holder(const survey *self, uint32_t part, const uint64_t *step) {
  for (size_t i = 0; i < self->source->count; i++) {
    const PbWatchResponse *answer = self->answers[i];
    bool has_part = false;
    bool has_step = !step;
    for (size_t j = 0; j < answer->n_parts; j++) has_part |= answer->parts[j] == part;
    for (size_t j = 0; step && j < answer->n_local_steps; j++) {
      has_step |= answer->local_steps[j] == *step;
    }
    if (has_part && has_step) return self->source->services[i];
  }
  return NULL;
}

static uint32_t count_held(const survey *self, const uint64_t *step) {
  uint32_t count = 0;
  for (uint32_t part = 0; part < self->part_count; part++) {
    count += find_holder(self, part, step) != NULL;
  }
  return count;
}

static bool check_whole(const survey *self, status *error) {
  const char *job = self->source->job;
  if (!self->part_count) return status_fail(error, STATUS_NOT_FOUND, "there is no job '%s'", job);
  uint32_t count = count_held(self, NULL);
  return count == self->part_count ||
         status_fail(error, STATUS_NOT_FOUND,
                     "only %u of the %u components of job '%s' are there: name all its services",
                     count, self->part_count, job);
}

// The newest complete commit before `bound`.
static bool find_complete(const survey *self, uint64_t bound, uint64_t *result) {
  bool is_found = false;
  for (size_t i = 0; i < self->source->count; i++) {
    for (size_t j = 0; j < self->answers[i]->n_local_steps; j++) {
      uint64_t step = self->answers[i]->local_steps[j];
      if (step >= bound || (is_found && step <= *result)) continue;
      if (count_held(self, &step) < self->part_count) continue;
      *result = step;
      is_found = true;
    }
  }
  return is_found;
}

static bool refuse_absent(const survey *self, uint64_t wanted, status *error) {
  memory_text list;
  FILE *stream = memory_text_open(&list);
  for (uint64_t step, bound = UINT64_MAX; find_complete(self, bound, &step); bound = step) {
    fprintf(stream, "%s%" PRIu64, ftell(stream) ? ", " : "", step);
  }
  char *kept = memory_text_close(&list);
  status_set(error, STATUS_NOT_FOUND, "job '%s' keeps no commit of step %" PRIu64 "; it has %s",
             self->source->job, wanted, *kept ? kept : "none");
  free(kept);
  return false;
}

static bool choose_step(const survey *self, const uint64_t *wanted, uint64_t *step, status *error) {
  if (!wanted) {
    return find_complete(self, UINT64_MAX, step) ||
           status_fail(error, STATUS_NOT_FOUND, "the components of job '%s' share no commit",
                       self->source->job);
  }
  *step = *wanted;
  return count_held(self, step) == self->part_count || refuse_absent(self, *step, error);
}

bool reading_newest(const reading_source *source, uint64_t *step, status *error) {
  survey all;
  bool ok = take_survey(&all, source, error) && check_whole(&all, error) &&
            choose_step(&all, NULL, step, error);
  clear_survey(&all);
  return ok;
}

bool reading_exists(const reading_source *source, bool *exists, status *error) {
  survey all;
  bool ok = take_survey(&all, source, error);
  *exists = all.part_count > 0;
  clear_survey(&all);
  return ok;
}

static bool is_same_run(const reading_part *a, const reading_part *b) {
  ProtobufCBinaryData first = a->description->metadata;
  ProtobufCBinaryData second = b->description->metadata;
  return first.len == second.len && (!first.len || !memcmp(first.data, second.data, first.len));
}

// All calls begin before the first is waited for, to be in time for a commit that lives briefly.
static bool hold_parts(reading *self, const survey *all, dtype type, status *error) {
  self->parts = memory_new(reading_part, all->part_count);
  self->count = all->part_count;
  bool ok = true;
  for (uint32_t i = 0; ok && i < self->count; i++) {
    PbPullModelRequest message = PB_PULL_MODEL_REQUEST__INIT;
    message.job = (char *)all->source->job;
    message.commit_case = PB_PULL_MODEL_REQUEST__COMMIT_STEP;
    message.step = self->step;
    message.dtype = (PbDtype)type;
    message.parts = &i;
    message.n_parts = 1;
    client_request request = {&message, .limits = all->source->limits};
    self->parts[i].call = client_start(find_holder(all, i, &self->step), &request);
    ok = rpc_send(self->parts[i].call, &message.base, (rpc_data){0}, true, error);
  }
  for (reading_part *each = self->parts; ok && each < self->parts + self->count; each++) {
    ok = rpc_receive(each->call, &pb_pull_model_response__descriptor, (void *)&each->description,
                     error) &&
         (is_same_run(each, self->parts) ||
          status_fail(error, STATUS_CONFLICT, "the services have different jobs called '%s'",
                      all->source->job));
  }
  return ok;
}

bool reading_open(reading *self, const reading_source *source, const uint64_t *step, dtype type,
                  status *error) {
  *self = (reading){0};
  for (int tries = 1;; tries++) {
    survey all;
    bool is_whole = take_survey(&all, source, error) && check_whole(&all, error);
    bool ok = is_whole && choose_step(&all, step, &self->step, error) &&
              hold_parts(self, &all, type, error);
    clear_survey(&all);
    if (ok || step || !is_whole || error->code != STATUS_NOT_FOUND || tries == MOST_TRIES)
      return ok;
    reading_close(self);
    usleep(PAUSE_MICROSECONDS);
  }
}

bool reading_add_component(reading *self, client *service, const char *name, uint64_t tag,
                           status *error) {
  PbPullModelRequest message = PB_PULL_MODEL_REQUEST__INIT;
  message.component = (char *)name;
  message.commit_case = PB_PULL_MODEL_REQUEST__COMMIT_STEP;
  message.step = tag;
  rpc_call *call = client_start(service, &(client_request){&message});
  memory_append(self->parts, self->count) = (reading_part){.call = call};
  return rpc_send(call, &message.base, (rpc_data){0}, true, error) &&
         rpc_receive(call, &pb_pull_model_response__descriptor,
                     (void *)&self->parts[self->count - 1].description, error);
}

bool reading_add_tensors(const reading *self, size_t part, layout *tensors, status *error) {
  const PbPullModelResponse *given = self->parts[part].description;
  PbDefinition listed = {.n_tensors = given->n_tensors, .tensors = given->tensors};
  return tensors_to_layout(&listed, tensors, error);
}

bool reading_receive(reading *self, size_t part, struct iovec place, status *error) {
  rpc_call *call = self->parts[part].call;
  if (!call) return status_fail(error, STATUS_INTERNAL, "part %zu has been read already", part);
  bool ok = rpc_receive_data(call, (rpc_data){&place, 1}, error) && rpc_receive_end(call, error);
  rpc_close(call);
  self->parts[part].call = NULL;
  return ok;
}

void reading_close(reading *self) {
  for (size_t i = 0; i < self->count; i++) {
    rpc_close(self->parts[i].call);
    rpc_free(self->parts[i].description);
  }
  free(self->parts);
  *self = (reading){0};
}
