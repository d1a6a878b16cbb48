// A learner's beginning and end: its component, new or as it was last committed.
#include <stdlib.h>
#include <string.h>

#include "kernels/update/arrays.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/rpc/tensors.h"
#include "services/worker/job/job_rules.h"
#include "services/worker/serving/learner.h"

static const double RETRY_SECONDS = 0.25;

static bool join_parts(learner *self, int stage, status *error) {
  const model_partition *partition = &self->options->worker->work->partition;
  for (size_t i = 0; i < partition->count; i++) {
    if (!model_component_is_used_by(&partition->components[i], stage)) continue;
    self->parts[self->part_count++] = i;
    const layout *own = &partition->components[i].tensors;
    for (const layout_tensor *each = own->tensors; each < own->tensors + own->count; each++) {
      if (!layout_add(&self->tensors, each->name, each->shape, error)) return false;
    }
  }
  return true;
}

// How calls are batched and counted is no part of what the weights are.
static json_t *identify(const learner *self) {
  json_t *identity = job_identity(self->job, self->options->worker->work->identity);
  const char *const free_keys[] = {"name", "micro_batch", "step_every", "precision",
                                   "pipeline.stash"};
  for (size_t i = 0; i < ARRAY_LENGTH(free_keys); i++) json_object_del(identity, free_keys[i]);
  return identity;
}

static bool send_definition(learner *self, float *values, status *error) {
  json_t *identity = identify(self);
  char *metadata = json_dumps(identity, JSON_COMPACT);
  PbDefinition definition = PB_DEFINITION__INIT;
  definition.tensors = tensors_from_layout(&self->tensors);
  definition.n_tensors = self->tensors.count;
  json_t *optimizer = job_optimizer(self->job, &self->tensors, workload_is_hidden_matrix,
                                    self->options->worker->work);
  definition.optimizer = json_dumps(optimizer, JSON_COMPACT);
  json_decref(optimizer);
  definition.lr_schedule = json_dumps(self->job->lr_schedule, JSON_COMPACT);
  definition.clip_norm = self->job->clip_norm;
  definition.durability = PB_DURABILITY__DURABILITY_COMMIT;
  definition.manual_commits = true;
  definition.metadata = (ProtobufCBinaryData){strlen(metadata), (uint8_t *)metadata};
  PbCreateRequest message = PB_CREATE_REQUEST__INIT;
  message.component = self->name;
  message.definition = &definition;
  message.commit = &(PbCommitOptions)PB_COMMIT_OPTIONS__INIT;
  struct iovec piece = {values, (size_t)self->tensors.elements * sizeof(float)};
  bool ok = client_call(self->service, &(client_request){&message, {&piece, 1}}, NULL, error);
  free((void *)definition.tensors);
  free(definition.optimizer);
  free(definition.lr_schedule);
  free(metadata);
  json_decref(identity);
  return ok;
}

// The gradient's memory serves for the first weights.
static bool begin(learner *self, status *error) {
  workload *work = self->options->worker->work;
  float *next = self->gradient;
  for (size_t i = 0; i < self->part_count; i++) {
    if (!work->table->initialize(work, self->parts[i], next, error)) return false;
    next += work->partition.components[self->parts[i]].tensors.elements;
  }
  if (!self->options->settings->is_frozen) return send_definition(self, self->gradient, error);
  array_span all = {self->weights, self->gradient, self->tensors.elements};
  arrays_cast(NULL, &all, 1, self->precision, DTYPE_FP32);
  return true;
}

// Waits for the service. *found is NULL if it lacks the component.
static bool describe(const learner *self, PbComponent **found, status *error) {
  const worker_options *worker = self->options->worker;
  PbDescribeRequest message = PB_DESCRIBE_REQUEST__INIT;
  message.component = self->name;
  message.commit_metadata = true;
  double until = clock_seconds() + worker->patience_seconds;
  for (bool is_first = true;; is_first = false) {
    if (client_call(self->service, &(client_request){&message}, (void *)found, error)) return true;
    if (error->code != STATUS_UNAVAILABLE) return error->code == STATUS_NOT_FOUND;
    if (*worker->stop || (worker->patience_seconds > 0 && clock_seconds() > until)) return false;
    if (is_first) log_line("waiting: %s", error->message);
    thread_rest(RETRY_SECONDS, worker->stop);
  }
}

static bool check_same(const learner *self, const PbDefinition *found, status *error) {
  json_t *earlier = json_loadb((const char *)found->metadata.data, found->metadata.len, 0, NULL);
  json_t *identity = identify(self);
  char *whose = memory_format("the served module '%s'", self->name);
  bool same = job_check_identity(identity, earlier, whose, error);
  free(whose);
  json_decref(identity);
  json_decref(earlier);
  return same;
}

// The generation that this raises shuts out an earlier server of the same component.
static bool go_back(const learner *self, PbComponent **found, status *error) {
  PbRewindRequest message = PB_REWIND_REQUEST__INIT;
  message.component = self->name;
  message.commit_metadata = true;
  rpc_free(*found);
  return client_call(self->service, &(client_request){&message}, (void *)found, error);
}

static bool adopt(learner *self, const PbComponent *found, module_bytes *state, status *error) {
  self->generation = found->generation;
  self->version = self->committed_version = found->version;
  self->skipped_steps = found->skipped_steps;
  if (found->n_commits) {
    ProtobufCBinaryData saved = found->commits[found->n_commits - 1]->metadata;
    if (saved.len) *state = (module_bytes){memory_copy(saved.data, saved.len), saved.len};
  }
  return learner_pull(self, 0, self->weights, error);
}

static bool resume(learner *self, module_bytes *state, status *error) {
  bool is_frozen = self->options->settings->is_frozen;
  PbComponent *found = NULL;
  bool ok = describe(self, &found, error) &&
            (found ? check_same(self, found->definition, error) : begin(self, error)) &&
            (is_frozen || go_back(self, &found, error)) &&
            (!found || adopt(self, found, state, error));
  rpc_free(found);
  return ok;
}

bool learner_open(learner *self, const serving_options *options, dtype precision,
                  module_bytes *state, status *error) {
  const worker_options *worker = options->worker;
  const job *plan = worker->job;
  int stage = worker->rank % (int)plan->stages;
  self->options = options;
  self->job = plan;
  self->precision = precision;
  self->committed_at = clock_seconds();
  self->name = memory_format("%s/served%d", plan->name, worker->rank);
  self->service = client_create(&(client_options){
      plan->services[0], .credentials = options->has_own_service ? NULL : worker->credentials});
  if (!join_parts(self, stage, error)) return false;
  size_t elements = (size_t)MAXIMUM(self->tensors.elements, 1);
  self->learns = !options->settings->is_frozen && self->tensors.count;
  self->has_gradient = memory_new(bool, self->tensors.count + 1);
  self->weights = client_allocate(self->service, elements * dtype_size(precision), error);
  if (self->weights)
    self->gradient = client_allocate(self->service, elements * sizeof(float), error);
  if (!self->gradient || !resume(self, state, error)) return false;
  if (!self->learns) {
    client_free(self->service, self->gradient);
    self->gradient = NULL;
  }
  return true;
}

void learner_close(learner *self) {
  client_destroy(self->service);
  layout_clear(&self->tensors);
  free(self->has_gradient);
  free(self->held);
  free(self->name);
}
