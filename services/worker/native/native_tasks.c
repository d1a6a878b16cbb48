#include "services/worker/native/native_tasks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/devices.h"
#include "services/worker/native/native.h"
#include "services/worker/native/native_module.h"

typedef struct native_tasks {
  workload public;
  const job *job;
  workload **models;  // by task; each has the task's components, in its order
} native_tasks;

// A component as one task's model has it.
typedef struct component_use {
  workload *model;
  size_t position;
} component_use;

static component_use find_use(const native_tasks *self, size_t component, size_t user) {
  const task_table *table = &self->job->tasks;
  size_t task = table->components[component].tasks[user];
  return (component_use){self->models[task], task_position_of(&table->tasks[task], component)};
}

static const layout *tensors_of(component_use use) {
  return &use.model->partition.components[use.position].tensors;
}

static workload_hardware find_hardware(const workload *public, bool with_gpus) {
  (void)public;
  return devices_find(with_gpus);
}

static bool initialize(workload *public, size_t component, float *values, status *error) {
  component_use first = find_use((native_tasks *)public, component, 0);
  return first.model->table->initialize(first.model, first.position, values, error);
}

static bool is_hidden_matrix(const workload *public, const layout_tensor *tensor) {
  (void)public;
  layout_tensor own = *tensor;
  own.name = strchr(own.name, '/') + 1;
  return model_is_hidden_matrix(&own);
}

static module *open_module(workload *public, const workload_stage *stage, device **memory,
                           status *error) {
  const native_tasks *self = (native_tasks *)public;
  const task_table *table = &self->job->tasks;
  native_source *sources = memory_new(native_source, table->count);
  for (size_t i = 0; i < table->count; i++) {
    if (table->tasks[i].rank != stage->replica) continue;
    sources[i] = (native_source){&self->job->task_jobs[i], native_data(self->models[i])};
  }
  module *opened = native_module_open(sources, table->count, stage, memory, error);
  free(sources);
  return opened;
}

typedef struct task_result {
  const workload_result *whole;
  const task_entry *task;
} task_result;

static bool read_for_task(void *context, size_t position, float *values, status *error) {
  const task_result *self = context;
  return self->whole->read(self->whole->context, self->task->components[position], values, error);
}

static bool write_model(workload *public, const char *folder, const workload_result *result,
                        status *error) {
  const native_tasks *self = (native_tasks *)public;
  bool ok = files_make_folder(folder, error);
  for (size_t i = 0; ok && i < self->job->tasks.count; i++) {
    task_result own = {result, &self->job->tasks.tasks[i]};
    char *path = memory_format("%s/%s", folder, own.task->name);
    ok = self->models[i]->table->write_model(self->models[i], path,
                                             &(workload_result){read_for_task, &own}, error);
    free(path);
  }
  return ok;
}

static void destroy(workload *public) {
  native_tasks *self = (native_tasks *)public;
  for (size_t i = 0; i < self->job->tasks.count && self->models[i]; i++)
    self->models[i]->table->destroy(self->models[i]);
  model_partition_clear(&public->partition);
  json_decref(public->identity);
  free(public->tasks);
  free((void *)self->models);
  free(self);
}

static bool open_task(native_tasks *self, size_t index, status *error) {
  const char *task = self->job->tasks.tasks[index].name;
  job *settings = &self->job->task_jobs[index];
  workload *model = self->models[index] = native_open(settings, NULL, error);
  if (!model) return status_wrap(error, "tasks.%s", task);
  self->public.tasks[index] = (workload_task){model->epoch_batches, model->held_out_batches};
  json_object_set_new(model->identity, "layers", json_integer(settings->model.layers));
  const char *name;
  json_t *value;
  json_object_foreach(model->identity, name, value) {
    char *dotted = memory_format("tasks.%s.%s", task, name);
    json_object_set(self->public.identity, dotted, value);
    free(dotted);
  }
  return true;
}

static bool have_same_names(const layout *a, const layout *b) {
  bool same = a->count == b->count;
  for (size_t i = 0; same && i < a->count; i++)
    same = !strcmp(a->tensors[i].name, b->tensors[i].name);
  return same;
}

// Its tensors are called COMPONENT/NAME, since other components have the same names.
static bool describe_component(native_tasks *self, size_t index, status *error) {
  const task_table *table = &self->job->tasks;
  const task_component *shared = &table->components[index];
  const layout *tensors = tensors_of(find_use(self, index, 0));
  for (size_t user = 1; user < shared->task_count; user++) {
    if (have_same_names(tensors, tensors_of(find_use(self, index, user)))) continue;
    return status_fail(error, STATUS_INVALID,
                       "the component '%s' must be the same part of the model in every task, but "
                       "is not in '%s' and '%s': the embedding, the head, both, or layers with "
                       "equally many before them",
                       shared->name, table->tasks[shared->tasks[0]].name,
                       table->tasks[shared->tasks[user]].name);
  }
  model_component *made = &self->public.partition.components[index];
  snprintf(made->name, sizeof made->name, "%s", shared->name);
  made->user_count = 1;
  bool ok = true;
  for (size_t i = 0; ok && i < tensors->count; i++) {
    char *name = memory_format("%s/%s", shared->name, tensors->tensors[i].name);
    ok = layout_add(&made->tensors, name, tensors->tensors[i].shape, error);
    free(name);
  }
  return ok;
}

static workload *open_tasks(job *settings, bool describes, status *error) {
  static const workload_table table = {.find_hardware = find_hardware,
                                       .initialize = initialize,
                                       .is_hidden_matrix = is_hidden_matrix,
                                       .open_module = open_module,
                                       .write_model = write_model,
                                       .destroy = destroy};
  const task_table *tasks = &settings->tasks;
  native_tasks *self = memory_new(native_tasks, 1);
  *self = (native_tasks){.job = settings, .models = memory_new(workload *, tasks->count)};
  self->public = (workload){
      .table = &table,
      .partition = {memory_new(model_component, tasks->component_count), tasks->component_count},
      .identity = json_object(),
      .tasks = memory_new(workload_task, tasks->count)};
  bool ok = job_fit_epochs(settings, 0, error);
  for (size_t i = 0; ok && i < tasks->count; i++) {
    ok = open_task(self, i, error);
    if (!ok || !describes || !self->models[i]->epoch_batches) continue;
    log_line("task %s:", tasks->tasks[i].name);
    dataset_describe(native_data(self->models[i]));
  }
  for (size_t i = 0; ok && i < tasks->component_count; i++) ok = describe_component(self, i, error);
  if (ok) return &self->public;
  destroy(&self->public);
  return NULL;
}

workload *native_tasks_open(job *settings, buffer *content, bool describes, status *error) {
  if (settings->tasks.count) return open_tasks(settings, describes, error);
  workload *only = native_open(settings, content, error);
  if (only && describes) dataset_describe(native_data(only));
  return only;
}
