#include "services/parameter/definition.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/keys.h"
#include "services/base/memory.h"
#include "services/rpc/message.h"
#include "services/rpc/tensors.h"

enum { MAX_WINDOW = 1024, MAX_METADATA_BYTES = 1 << 20 };

static bool check_job_part(const PbJobPart *part, status *error) {
  if (!part) return true;
  if (part->index >= part->count || part->count > DEFINITION_MAX_PARTS) {
    return status_fail(error, STATUS_INVALID, "it cannot be part %u of %u: a job has 1 to %d",
                       part->index, part->count, DEFINITION_MAX_PARTS);
  }
  if (part->model && pb_model__get_packed_size(part->model) > MAX_METADATA_BYTES) {
    return status_fail(error, STATUS_EXHAUSTED, "a model's description has at most %d bytes",
                       MAX_METADATA_BYTES);
  }
  return layout_check_name("job", part->job, error);
}

static bool check_settings(const PbDefinition *message, status *error) {
  // A job's stage may have nothing to train, and still has its place in each commit.
  if (!message || (message->n_tensors == 0 && !message->manual_commits)) {
    return status_fail(error, STATUS_INVALID, "a component needs at least one tensor");
  }
  if (!(message->clip_norm >= 0)) {
    return status_fail(error, STATUS_INVALID, "clip_norm must be 0 or more, not %g",
                       message->clip_norm);
  }
  if (!(message->commit_seconds >= 0)) {
    return status_fail(error, STATUS_INVALID, "commit_seconds must be 0 or more, not %g",
                       message->commit_seconds);
  }
  if ((unsigned)message->durability > PB_DURABILITY__DURABILITY_COMMIT) {
    return status_fail(error, STATUS_INVALID, "unknown durability %d", message->durability);
  }
  if (message->client_steps && (*message->optimizer || *message->lr_schedule ||
                                message->clip_norm > 0 || message->gap_aware)) {
    return status_fail(
        error, STATUS_INVALID,
        "with client_steps there is no optimizer, lr_schedule, clip_norm or gap_aware");
  }
  if (message->window > MAX_WINDOW) {
    return status_fail(error, STATUS_INVALID, "window is %u, where the limit is %d",
                       message->window, MAX_WINDOW);
  }
  if (message->metadata.len > MAX_METADATA_BYTES) {
    return status_fail(error, STATUS_EXHAUSTED, "metadata has %zu bytes, where the limit is %d",
                       message->metadata.len, MAX_METADATA_BYTES);
  }
  return check_job_part(message->job_part, error);
}

static json_t *freeze_all(const layout *tensors) {
  json_t *names = json_array();
  for (size_t i = 0; i < tensors->count; i++) {
    json_array_append_new(names, json_string(tensors->tensors[i].name));
  }
  return json_pack("{s:[{s:o,s:b}]}", "groups", "tensors", names, "frozen", true);
}

static update_plan *create_plan(const PbDefinition *message, const layout *tensors, status *error) {
  json_t *optimizer = message->client_steps ? freeze_all(tensors)
                                            : keys_parse(message->optimizer, "optimizer", error);
  json_t *schedule = optimizer ? keys_parse(message->lr_schedule, "lr_schedule", error) : NULL;
  update_settings settings = {.optimizer = optimizer,
                              .schedule = json_object_size(schedule) ? schedule : NULL,
                              .gap_aware = message->gap_aware};
  update_plan *plan = schedule ? update_plan_create(tensors, &settings, error) : NULL;
  json_decref(optimizer);
  json_decref(schedule);
  return plan;
}

definition *definition_create(const PbDefinition *message, status *error) {
  if (!check_settings(message, error)) return NULL;
  definition *self = memory_new(definition, 1);
  self->references = 1;
  self->message = rpc_copy(message);
  if (tensors_to_layout(message, &self->tensors, error)) {
    self->plan = create_plan(message, &self->tensors, error);
  }
  if (self->plan) return self;
  definition_release(self);
  return NULL;
}

static bool has_same_moments(const update_plan *a, const update_plan *b, size_t tensor) {
  for (size_t i = 0;; i++) {
    update_moment of_a;
    update_moment of_b;
    bool in_a = update_find_moment(a, tensor, i, &of_a);
    bool in_b = update_find_moment(b, tensor, i, &of_b);
    if (!in_a || !in_b) return in_a == in_b;
    if (of_a.offset != of_b.offset || strcmp(of_a.name, of_b.name) != 0) return false;
  }
}

definition *definition_with_optimizer(const definition *self, const char *optimizer,
                                      status *error) {
  PbDefinition message = *self->message;
  message.optimizer = (char *)optimizer;
  definition *changed = definition_create(&message, error);
  for (size_t i = 0; changed && i < self->tensors.count; i++) {
    if (has_same_moments(self->plan, changed->plan, i)) continue;
    status_set(error, STATUS_CONFLICT,
               "the new optimizer keeps other state for tensor '%s'; change it with SetState",
               self->tensors.tensors[i].name);
    definition_release(changed);
    return NULL;
  }
  return changed;
}

definition *definition_retain(definition *self) {
  self->references++;
  return self;
}

void definition_release(definition *self) {
  if (!self || --self->references) return;
  update_plan_destroy(self->plan);
  layout_clear(&self->tensors);
  rpc_free(self->message);
  free(self);
}

static void select_tensor(selection *self, const layout *all, size_t index) {
  if (!self->run_count || self->runs[self->run_count - 1].end != index) {
    memory_append(self->runs, self->run_count) = (tensor_run){index, index};
  }
  self->runs[self->run_count - 1].end++;
  self->elements += all->tensors[index].elements;
}

bool definition_select(const definition *self, char *const *names, size_t count, selection *result,
                       status *error) {
  const layout *all = &self->tensors;
  if (count == 0) {
    *result = (selection){.elements = all->elements, .is_whole = true};
    if (all->count) memory_append(result->runs, result->run_count) = (tensor_run){0, all->count};
    return true;
  }
  *result = (selection){0};
  bool *seen = memory_new(bool, all->count);
  const layout_tensor *tensor = NULL;
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    tensor = layout_find_after(all, tensor, names[i]);
    if (!tensor) {
      ok = status_fail(error, STATUS_INVALID, "there is no tensor '%s'", names[i]);
    } else if (seen[tensor - all->tensors]) {
      ok = status_fail(error, STATUS_INVALID, "tensor '%s' is named twice", tensor->name);
    } else {
      seen[tensor - all->tensors] = true;
      select_tensor(result, all, (size_t)(tensor - all->tensors));
    }
  }
  result->is_whole = count == all->count && result->run_count == 1;
  free(seen);
  return ok;
}

bool definition_check_view(const definition *self, const update_output *view, status *error) {
  return view->ahead == 0 || !self->message->client_steps ||
         status_fail(error, STATUS_CONFLICT,
                     "its client does the stepping, so the service cannot predict its weights");
}

bool dtype_from_message(PbDtype message, dtype *type, status *error) {
  *type = (dtype)message;
  return (unsigned)message < DTYPE_COUNT ||
         status_fail(error, STATUS_INVALID, "unknown dtype %d", message);
}

bool view_from_message(const PbView *message, update_output *view, status *error) {
  *view = (update_output){0};
  if (!message) return true;
  if (message->ahead > UPDATE_MAX_AHEAD) {
    return status_fail(error, STATUS_INVALID, "ahead is %u, where the limit is %d", message->ahead,
                       UPDATE_MAX_AHEAD);
  }
  if ((unsigned)message->predictor >= PREDICT_COUNT) {
    return status_fail(error, STATUS_INVALID, "unknown predictor %d", message->predictor);
  }
  view->ahead = MAXIMUM((int)message->ahead, message->nag ? 1 : 0);
  if (view->ahead) view->predictor = (update_predictor)message->predictor;
  return dtype_from_message(message->dtype, &view->type, error);
}

PbView view_to_message(const update_output *view) {
  PbView message = PB_VIEW__INIT;
  message.dtype = (PbDtype)view->type;
  message.ahead = (uint32_t)view->ahead;
  message.predictor = (PbPredictor)view->predictor;
  return message;
}

bool view_equal(const update_output *a, const update_output *b) {
  return a->type == b->type && a->ahead == b->ahead && a->predictor == b->predictor;
}
