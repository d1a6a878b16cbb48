// A job's model, from one of its complete commits.
#include <stdlib.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/client/library/connection.h"
#include "services/client/library/translate.h"
#include "services/client/reading.h"

typedef struct fetched_model {
  wp_model public;
  layout tensors;
  PbModel *description;
  buffer *values;
} fetched_model;

// The caller frees result->services, also on failure.
static bool begin(visit *now, const wp_job *job, wp_call *call, reading_source *result) {
  client **clients = memory_new(client *, job->service_count);
  *result = (reading_source){clients, job->service_count, job->name ? job->name : ""};
  if (!visit_begin(now, job->service_count ? job->services[0] : NULL, call)) return false;
  for (size_t i = 0; i < job->service_count; i++) clients[i] = job->services[i]->client;
  return (job->service_count || status_fail(&now->error, STATUS_INVALID, "name a service")) &&
         layout_check_name("job", result->job, &now->error);
}

// After a failure: whether to try again, which it waits for. *lost_at starts as 0.
static bool may_go_on(visit *now, double *lost_at) {
  if (!visit_go_on(now)) return false;
  bool is_away = now->error.code == STATUS_UNAVAILABLE || now->error.code == STATUS_CANCELLED;
  if (!is_away) return false;
  if (*lost_at == 0) *lost_at = clock_seconds();
  usleep((useconds_t)(1e6 * VISIT_POLL_SECONDS));
  return clock_seconds() - *lost_at < now->service->reconnect_seconds;
}

static bool await_commit(visit *now, reading_source *source, const uint64_t *known,
                         uint64_t *step) {
  for (double lost_at = 0; visit_go_on(now);) {
    source->limits = visit_limits(now);
    bool is_found = reading_newest(source, step, &now->error);
    if (is_found && (!known || *step != *known)) return true;
    if (is_found || now->error.code == STATUS_NOT_FOUND) {
      lost_at = 0;
      usleep((useconds_t)(1e6 * VISIT_POLL_SECONDS));
    } else if (!may_go_on(now, &lost_at)) {
      return false;
    }
  }
  return false;
}

bool wp_await_commit(const wp_job *job, const uint64_t *known, uint64_t *step, wp_call *call) {
  visit now;
  reading_source source;
  uint64_t found = 0;
  bool ok = begin(&now, job, call, &source) && await_commit(&now, &source, known, &found);
  if (ok) *step = found;
  free((void *)source.services);
  return visit_end(&now, ok);
}

static bool receive_values(fetched_model *self, reading *commit, dtype type, status *error) {
  size_t *ends = memory_new(size_t, commit->count + 1);
  bool ok = true;
  for (size_t i = 0; ok && i < commit->count; i++) {
    ok = reading_add_tensors(commit, i, &self->tensors, error);
    ends[i + 1] = (size_t)self->tensors.elements * dtype_size(type);
  }
  self->values = ok ? buffer_create(ends[commit->count], error) : NULL;
  ok = self->values != NULL;
  for (size_t i = 0; ok && i < commit->count; i++) {
    struct iovec place = {(char *)self->values->data + ends[i], ends[i + 1] - ends[i]};
    ok = reading_receive(commit, i, place, error);
  }
  free(ends);
  return ok;
}

static void unfold(fetched_model *self, const reading *commit, dtype type) {
  static const PbModel unknown = PB_MODEL__INIT;
  const PbModel *given = commit->parts[0].description->model;
  self->description = rpc_copy(given ? given : &unknown);
  wp_tensor *list = memory_new(wp_tensor, self->tensors.count);
  for (size_t i = 0; i < self->tensors.count; i++) {
    const layout_tensor *each = &self->tensors.tensors[i];
    list[i] = translate_tensor(each->name, each->shape.sizes, (size_t)each->shape.rank);
    list[i].dtype = (wp_dtype)type;
    list[i].data = (char *)self->values->data + (size_t)each->offset * dtype_size(type);
  }
  self->public = (wp_model){.step = commit->step,
                            .tensors = list,
                            .tensor_count = self->tensors.count,
                            .config = self->description->config,
                            .adapter_config = self->description->adapter_config,
                            .base_model = self->description->base_model,
                            .has_frozen = self->description->has_frozen};
}

static wp_model *fetch(const reading_source *source, const uint64_t *step, dtype type,
                       status *error) {
  fetched_model *self = memory_new(fetched_model, 1);
  reading commit;
  bool ok = reading_open(&commit, source, step, type, error) &&
            receive_values(self, &commit, type, error);
  if (ok) unfold(self, &commit, type);
  reading_close(&commit);
  if (!ok) wp_model_free(&self->public);
  return ok ? &self->public : NULL;
}

wp_model *wp_pull_model(const wp_job *job, const uint64_t *step, wp_dtype type, wp_call *call) {
  visit now;
  reading_source source;
  wp_model *model = NULL;
  bool may_try = begin(&now, job, call, &source) &&
                 ((unsigned)type <= WP_FP16 ||
                  status_fail(&now.error, STATUS_INVALID, "unknown dtype %d", type));
  for (double lost_at = 0; may_try; may_try = !model && may_go_on(&now, &lost_at)) {
    source.limits = visit_limits(&now);
    model = fetch(&source, step, (dtype)type, &now.error);
  }
  free((void *)source.services);
  visit_end(&now, model != NULL);
  return model;
}

void wp_model_free(wp_model *model) {
  if (!model) return;
  fetched_model *self = (fetched_model *)model;
  free((void *)model->tensors);
  layout_clear(&self->tensors);
  rpc_free(self->description);
  buffer_release(self->values);
  buffer_trim(0);
  free(self);
}
