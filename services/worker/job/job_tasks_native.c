// Each native task as a job of its own, with one stage.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/job/job_sources.h"
#include "services/worker/job/job_tasks.h"

enum { MAX_LAYERS = 256 };

static const json_t *tree_of(const job *self, const task_entry *task, const char *name) {
  return json_object_get(json_object_get(self->task_tree, task->name), name);
}

static bool is_layers(const job *self, const char *name) {
  for (size_t i = 0; i < self->tasks.count; i++) {
    const json_t *listed = tree_of(self, &self->tasks.tasks[i], "components");
    for (size_t place = 1; place + 1 < json_array_size(listed); place++) {
      if (!strcmp(json_string_value(json_array_get(listed, place)), name)) return true;
    }
  }
  return false;
}

static bool check_component_names(const job *self, status *error) {
  if (self->component_tree && !json_is_object(self->component_tree)) {
    return status_fail(error, STATUS_INVALID,
                       "components must be a mapping, such as {shared: {layers: 4}}");
  }
  const char *name;
  json_t *tree;
  json_object_foreach(self->component_tree, name, tree) {
    if (json_is_null(tree) || (json_is_object(tree) && is_layers(self, name))) continue;
    return status_fail(error, STATUS_INVALID,
                       "components.%s must be a mapping such as {layers: 4}, and between the "
                       "embedding and the head of some task",
                       name);
  }
  return true;
}

static bool read_layers(const job *self, const char *name, int64_t *layers, status *error) {
  static const key keys[] = {{"layers", KEY_INTEGER, 0, .range = "[1, 256]"}, {NULL}};
  char *prefix = memory_format("components.%s.", name);
  bool ok = keys_read(keys, json_object_get(self->component_tree, name), prefix, layers, error);
  free(prefix);
  if (*layers < 0) *layers = self->model.layers;
  return ok;
}

static bool derive_model(const job *self, const task_entry *task, model_config *model,
                         status *error) {
  const json_t *listed = tree_of(self, task, "components");
  model->tied = task->component_count < json_array_size(listed);
  model->layers = 0;
  model->piece_count = (int)json_array_size(listed) - 2;
  for (int i = 0; i < model->piece_count; i++) {
    const char *name = json_string_value(json_array_get(listed, (size_t)i + 1));
    if (!read_layers(self, name, &model->piece_layers[i], error)) return false;
    model->layers += model->piece_layers[i];
  }
  if (model->layers > MAX_LAYERS)
    return status_fail(error, STATUS_INVALID, "a model may have %d layers", MAX_LAYERS);
  if (self->model_path && model->layers != self->model.layers) {
    return status_fail(error, STATUS_INVALID,
                       "its components have %" PRId64 " layers, but the model in '%s' has %" PRId64,
                       model->layers, self->model_path, self->model.layers);
  }
  return !self->model_path || model->tied == self->model.tied ||
         status_fail(error, STATUS_INVALID,
                     "the head of the model in '%s' is %s, so the first and the last component "
                     "must be %s",
                     self->model_path, self->model.tied ? "tied to its embedding" : "its own",
                     self->model.tied ? "the same" : "two");
}

// The task's data keys go over the job's.
static bool derive_data(const job *self, const task_entry *task, job *derived, status *error) {
  json_t *data = json_object();
  json_object_update_new(data, json_deep_copy(json_object_get(self->document, "data")));
  json_object_update_recursive(data, (json_t *)tree_of(self, task, "data"));
  json_object_set_new(derived->document, "data", data);
  json_t *alone = json_pack("{sO}", "data", data);
  job_settings read = {0};
  bool ok = keys_read(job_keys, alone, "", &read, error);
  json_decref(alone);
  derived->text = read.job.text;
  derived->data = read.job.data;
  return ok && job_require_text(derived, error) && job_choose_tokens(derived, error);
}

static bool derive(const job *self, size_t index, job *derived, status *error) {
  const task_entry *task = &self->tasks.tasks[index];
  *derived = *self;
  derived->document = json_copy(self->document);
  derived->tasks = (task_table){0};
  derived->task_jobs = NULL;
  derived->model.seed = (uint64_t)self->seed + index;
  derived->seed = (int64_t)derived->model.seed;
  return (derive_data(self, task, derived, error) &&
          derive_model(self, task, &derived->model, error) &&
          model_check(&derived->model, 1, error)) ||
         status_wrap(error, "tasks.%s", task->name);
}

bool job_tasks_derive(job *self, status *error) {
  if (!self->tasks.count || self->torch.task) return true;
  self->task_jobs = memory_new(job, self->tasks.count);
  bool ok = check_component_names(self, error);
  for (size_t i = 0; ok && i < self->tasks.count; i++)
    ok = derive(self, i, &self->task_jobs[i], error);
  return ok;
}
