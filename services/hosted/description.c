#include "services/hosted/description.h"

#include <stdio.h>
#include <string.h>

#include "services/base/keys.h"
#include "services/base/memory.h"

typedef struct description {
  json_t *components, *hidden_matrices, *identity, *model, *tasks;
  int64_t epoch_batches, held_out_batches;
} description;

static const key description_keys[] = {
    {"components", KEY_TREE, offsetof(description, components)},
    {"hidden_matrices", KEY_TREE, offsetof(description, hidden_matrices)},
    {"identity", KEY_TREE, offsetof(description, identity)},
    {"model", KEY_TREE, offsetof(description, model)},
    {"tasks", KEY_TREE, offsetof(description, tasks)},
    {"epoch_batches", KEY_INTEGER, offsetof(description, epoch_batches), "0", "[0, inf)"},
    {"held_out_batches", KEY_INTEGER, offsetof(description, held_out_batches), "0", "[0, inf)"},
    {NULL},
};

static bool read_users(const json_t *users, int stages, model_component *result) {
  for (size_t i = 0; i < json_array_size(users); i++) {
    json_int_t user = json_integer_value(json_array_get(users, i));
    if (user >= stages || user <= (i ? result->users[i - 1] : -1)) return false;
    result->users[result->user_count++] = (int)user;
  }
  return result->user_count > 0;
}

static bool read_component(json_t *source, int position, int stages, model_component *result,
                           status *error) {
  const char *name = json_string_value(json_object_get(source, "name"));
  if (!name || !read_users(json_object_get(source, "users"), stages, result) ||
      (position < stages && (result->user_count > 1 || result->users[0] != position))) {
    return status_fail(error, STATUS_INVALID, "component %d has no name, or wrong users", position);
  }
  snprintf(result->name, sizeof result->name, "%s", name);
  return layout_add_shapes(&result->tensors, json_object_get(source, "tensors"), error);
}

static bool read_partition(const json_t *components, const job *settings, model_partition *result,
                           status *error) {
  int stages = (int)settings->stages;
  result->count = json_array_size(components);
  result->components = memory_new(model_component, result->count);
  if (result->count < (size_t)stages) {
    return status_fail(error, STATUS_INVALID, "each of the %d stages needs a component", stages);
  }
  int used[PARTITION_MAX_STAGES] = {0};
  for (size_t i = 0; i < result->count; i++) {
    model_component *each = &result->components[i];
    if (!read_component(json_array_get(components, i), (int)i, stages, each, error)) return false;
    for (const int *user = each->users; user < each->users + each->user_count; user++) {
      if (settings->tasks.count || ++used[*user] <= MODULE_MAX_COMPONENTS) continue;
      return status_fail(error, STATUS_EXHAUSTED,
                         "stage %d shares tensors with more than %d different sets of stages",
                         *user, MODULE_MAX_COMPONENTS - 1);
    }
  }
  return true;
}

static bool read_tasks(const json_t *tasks, const task_table *table, workload *result,
                       status *error) {
  if (!table->count) return true;
  bool fits =
      json_array_size(tasks) == table->count && result->partition.count == table->component_count;
  for (size_t i = 0; fits && i < table->component_count; i++)
    fits = !strcmp(result->partition.components[i].name, table->components[i].name);
  if (!fits) {
    return status_fail(error, STATUS_INVALID,
                       "the workload must describe the job's tasks and their components");
  }
  result->tasks = memory_new(workload_task, table->count);
  for (size_t i = 0; i < table->count; i++) {
    description own;
    if (!keys_read(description_keys, json_array_get(tasks, i), "tasks.", &own, error)) return false;
    result->tasks[i] = (workload_task){own.epoch_batches, own.held_out_batches};
  }
  return true;
}

bool description_read(const char *text, const job *settings, workload *result,
                      json_t *hidden_matrices, status *error) {
  json_t *document = keys_parse(text, "the workload's description", error);
  description found = {0};
  bool ok = document && keys_read(description_keys, document, "", &found, error) &&
            read_partition(found.components, settings, &result->partition, error) &&
            read_tasks(found.tasks, &settings->tasks, result, error);
  result->identity = json_is_object(found.identity) ? json_incref(found.identity) : json_object();
  result->description = json_incref(found.model);
  result->epoch_batches = found.epoch_batches;
  result->held_out_batches = found.held_out_batches;
  for (size_t i = 0; i < json_array_size(found.hidden_matrices); i++) {
    const char *name = json_string_value(json_array_get(found.hidden_matrices, i));
    json_object_set_new(hidden_matrices, name, json_true());
  }
  json_decref(document);
  return ok;
}
