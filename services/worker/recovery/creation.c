#include "services/worker/recovery/creation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/rpc/tensors.h"
#include "services/worker/job/job_pipeline.h"

static char *optimizer_text(const team *self, const layout *tensors) {
  json_t *optimizer = job_optimizer(self->job, tensors, workload_is_hidden_matrix, self->work);
  char *text = json_dumps(optimizer, JSON_COMPACT);
  json_decref(optimizer);
  return text;
}

static double clip_norm_of(const team *self, const part *target) {
  if (self->job->clip != JOB_CLIP_PROPORTIONAL) return self->job->clip_norm;
  int64_t total = MAXIMUM(model_partition_elements(&self->partition), 1);
  return self->job->clip_norm * sqrt((double)target->model->tensors.elements / (double)total);
}

static bool create(const team *self, const part *target, PbDefinition *definition, status *error) {
  const layout *tensors = &target->model->tensors;
  team_stashes stashes;
  team_declare(self, target, 0, &stashes);
  PbCommitOptions commit = PB_COMMIT_OPTIONS__INIT;
  commit.keep = true;
  PbCreateRequest message = PB_CREATE_REQUEST__INIT;
  message.component = target->name;
  message.definition = definition;
  message.stashes = stashes.list;
  message.n_stashes = stashes.count;
  message.commit = &commit;

  struct iovec values = {.iov_len = (size_t)tensors->elements * sizeof(float)};
  values.iov_base = client_allocate(target->service, values.iov_len, error);
  bool ok = values.iov_base &&
            self->work->table->initialize(self->work, target->index, values.iov_base, error) &&
            team_call(self, target->service, (client_request){&message, .send = {&values, 1}}, NULL,
                      error);
  client_free(target->service, values.iov_base);
  return ok;
}

static char *dump_member(const json_t *object, const char *name) {
  const json_t *value = json_object_get(object, name);
  return value ? json_dumps(value, JSON_COMPACT) : NULL;
}

// The caller frees its two configs.
static PbModel describe_model(const json_t *description) {
  PbModel model = PB_MODEL__INIT;
  model.config = dump_member(description, "config");
  model.adapter_config = dump_member(description, "adapter_config");
  model.has_frozen = json_is_true(json_object_get(description, "has_frozen"));
  model.base_model = (char *)json_string_value(json_object_get(description, "base_model"));
  return model;
}

PbDefinition *creation_define(const team *self, const part *target, const json_t *origin) {
  const layout *tensors = &target->model->tensors;
  char *metadata = json_dumps(origin, JSON_COMPACT);
  PbDefinition definition = PB_DEFINITION__INIT;
  definition.tensors = tensors_from_layout(tensors);
  definition.n_tensors = tensors->count;
  definition.optimizer = optimizer_text(self, tensors);
  definition.lr_schedule = json_dumps(self->job->lr_schedule, JSON_COMPACT);
  definition.clip_norm = clip_norm_of(self, target);
  definition.gap_aware = self->job->gap_aware;
  definition.durability = PB_DURABILITY__DURABILITY_COMMIT;
  definition.manual_commits = true;
  definition.window = (uint32_t)schedule_window(&self->schedule, target->delay);
  definition.metadata = (ProtobufCBinaryData){strlen(metadata), (uint8_t *)metadata};
  PbModel model = describe_model(self->work->description);
  PbJobPart place = PB_JOB_PART__INIT;
  place.job = (char *)self->job->name;
  place.index = (uint32_t)target->index;
  place.count = (uint32_t)self->partition.count;
  place.model = &model;
  definition.job_part = &place;
  PbDefinition *made = rpc_copy(&definition);
  free(model.config);
  free(model.adapter_config);
  free((void *)definition.tensors);
  free(definition.optimizer);
  free(definition.lr_schedule);
  free(metadata);
  return made;
}

bool creation_run(const team *self, const part *target, const json_t *identity, status *error) {
  json_t *origin = creation_origin(self, identity);
  PbDefinition *definition = creation_define(self, target, origin);
  bool ok = create(self, target, definition, error);
  rpc_free(definition);
  json_decref(origin);
  return ok;
}

// How many tensors each component has, and which stages use it.
static json_t *describe_cuts(const model_partition *partition) {
  json_t *cuts = json_array();
  for (const model_component *each = partition->components;
       each < partition->components + partition->count; each++) {
    json_t *row = json_pack("[I]", (json_int_t)each->tensors.count);
    for (int i = 0; i < each->user_count; i++)
      json_array_append_new(row, json_integer(each->users[i]));
    json_array_append_new(cuts, row);
  }
  return cuts;
}

json_t *creation_origin(const team *self, const json_t *identity) {
  return json_pack("{sO sb sb so}", "job", identity, "bf16", self->precision == DTYPE_BF16,
                   "gpu_lag", self->has_gpu_lag, "cuts", describe_cuts(&self->partition));
}

static bool has_gpu_lag(const json_t *origin) {
  return json_is_true(json_object_get(origin, "gpu_lag"));
}

bool creation_check_origin(team *self, const json_t *origin, const json_t *identity,
                           const char *whose, status *error) {
  if (!job_check_resumable(identity, json_object_get(origin, "job"), whose, error)) return false;
  self->precision = json_is_true(json_object_get(origin, "bf16")) ? DTYPE_BF16 : DTYPE_FP32;
  if (creation_has_pipeline(self, origin, identity)) team_choose_lag(self, has_gpu_lag(origin));
  return true;
}

bool creation_has_pipeline(const team *self, const json_t *origin, const json_t *identity) {
  json_t *cuts = describe_cuts(&self->partition);
  bool is_same = json_equal(cuts, json_object_get(origin, "cuts")) &&
                 (!has_gpu_lag(origin) || job_leaves_lag_open(self->job)) &&
                 job_check_identity(identity, json_object_get(origin, "job"), "", &(status){0});
  json_decref(cuts);
  return is_same;
}

bool creation_is_unused(const PbComponent *found) {
  return found->definition->job_part && found->version == 0 && found->n_commits == 1;
}
