#include "services/worker/job/job_tasks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

enum { MAX_NAME_BYTES = 31, MAX_TASKS = 4096, MAX_COMPONENTS = 4096 };

typedef struct task_settings {
  task_entry entry;
  json_t *components, *data, *args;
} task_settings;

static const key task_keys[] = {
    {"weight", KEY_NUMBER, offsetof(task_settings, entry.weight), "1", "(0, 1e12]"},
    {"first_step", KEY_INTEGER, offsetof(task_settings, entry.first_step), "1", "[1, 1e9]"},
    {"rank", KEY_INTEGER, offsetof(task_settings, entry.rank), "0", "[0, 1024)"},
    {"components", KEY_TREE, offsetof(task_settings, components)},
    {"data", KEY_TREE, offsetof(task_settings, data)},
    {"args", KEY_TREE, offsetof(task_settings, args)},
    {NULL},
};

// They name folders, components and figures.
static bool check_name(const char *kind, const char *name, status *error) {
  static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  size_t length = name ? strlen(name) : 0;
  return (length && length <= MAX_NAME_BYTES && strspn(name, letters) == length) ||
         status_fail(
             error, STATUS_INVALID,
             "a %s's name must be text of 1 to %d letters, digits, '_' and '-', unlike '%s'", kind,
             MAX_NAME_BYTES, name ? name : "a number or a list");
}

// Tasks and components both begin with their name.
static int compare_names(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool check_kinds(const job *self, const task_settings *given, status *error) {
  const char *name = given->entry.name;
  bool is_torch = self->torch.task != NULL;
  const json_t *own = is_torch ? given->args : given->data;
  size_t count =
      is_torch ? json_object_size(given->components) : json_array_size(given->components);
  if (is_torch ? given->data : given->args) {
    return status_fail(error, STATUS_INVALID, "tasks.%s.%s is for a job %s a model.task", name,
                       is_torch ? "data" : "args", is_torch ? "without" : "with");
  }
  if (own && !json_is_object(own)) {
    return status_fail(error, STATUS_INVALID, "tasks.%s.%s must be a mapping of keys", name,
                       is_torch ? "args" : "data");
  }
  return (count >= (is_torch ? 1U : 3U) && count <= MODULE_MAX_COMPONENTS) ||
         status_fail(error, STATUS_INVALID, "tasks.%s.components must %s, and at most %d in all",
                     name,
                     is_torch ? "map names to the model's modules, such as {shared: encoder}"
                              : "list an embedding, layers and a head, such as [in, shared, out]",
                     MODULE_MAX_COMPONENTS);
}

static bool read_task(job *self, const char *name, const json_t *tree, status *error) {
  if (!check_name("task", name, error)) return false;
  if (!json_is_object(tree))
    return status_fail(error, STATUS_INVALID, "tasks.%s must be a mapping of keys", name);
  task_settings given = {.entry.name = name};
  char *prefix = memory_format("tasks.%s.", name);
  bool ok = keys_read(task_keys, tree, prefix, &given, error) && check_kinds(self, &given, error);
  free(prefix);
  memory_append(self->tasks.tasks, self->tasks.count) = given.entry;
  self->tasks.ranks = MAXIMUM(self->tasks.ranks, given.entry.rank + 1);
  return ok;
}

// A native task that names one component first and last ties its head to its embedding.
static size_t list_names(const job *self, const task_entry *task, const char **names) {
  json_t *listed = json_object_get(json_object_get(self->task_tree, task->name), "components");
  size_t count = 0;
  for (void *at = json_object_iter(listed); at; at = json_object_iter_next(listed, at))
    names[count++] = json_object_iter_key(at);
  size_t size = json_array_size(listed);
  size -= size && json_equal(json_array_get(listed, 0), json_array_get(listed, size - 1));
  for (size_t i = 0; i < size; i++) names[count++] = json_string_value(json_array_get(listed, i));
  return count;
}

static size_t find_component(const task_table *table, const char *name) {
  size_t i = 0;
  while (i < table->component_count && strcmp(table->components[i].name, name) != 0) i++;
  return i;
}

static bool collect_components(job *self, status *error) {
  task_table *table = &self->tasks;
  for (const task_entry *task = table->tasks; task < table->tasks + table->count; task++) {
    const char *names[MODULE_MAX_COMPONENTS];
    for (size_t i = 0, count = list_names(self, task, names); i < count; i++) {
      if (!check_name("component", names[i], error))
        return status_wrap(error, "tasks.%s.components", task->name);
      if (find_component(table, names[i]) == table->component_count)
        memory_append(table->components, table->component_count) = (task_component){names[i]};
    }
    if (table->component_count > MAX_COMPONENTS)
      return status_fail(error, STATUS_INVALID, "tasks may have %d components", MAX_COMPONENTS);
  }
  qsort(table->components, table->component_count, sizeof *table->components, compare_names);
  return true;
}

static bool link_components(job *self, size_t index, status *error) {
  task_entry *task = &self->tasks.tasks[index];
  const char *names[MODULE_MAX_COMPONENTS];
  for (size_t i = 0, count = list_names(self, task, names); i < count; i++) {
    size_t found = find_component(&self->tasks, names[i]);
    if (task_position_of(task, found) < task->component_count) {
      return status_fail(error, STATUS_INVALID, "tasks.%s.components has '%s' twice", task->name,
                         names[i]);
    }
    task->components[task->component_count++] = found;
    task_component *component = &self->tasks.components[found];
    memory_append(component->tasks, component->task_count) = index;
  }
  return true;
}

static bool check_rank(const task_table *table, int64_t rank, status *error) {
  bool starts = false;
  for (size_t i = 0; i < table->count; i++)
    starts |= table->tasks[i].rank == rank && table->tasks[i].first_step == 1;
  if (!starts) {
    return status_fail(error, STATUS_INVALID,
                       "rank %" PRId64 " would be idle: it needs a task whose first_step is 1",
                       rank);
  }
  size_t used = 0;
  for (size_t i = 0; i < table->component_count; i++)
    used += task_table_has_on_rank(table, i, rank);
  return used <= PARTITION_MAX_USED ||
         status_fail(error, STATUS_INVALID,
                     "the tasks of rank %" PRId64 " have %zu components, where the limit is %d",
                     rank, used, PARTITION_MAX_USED);
}

static bool refuse_other_keys(const job *self, status *error) {
  static const char whole[] = "each rank trains a task's whole model, on the true weights";
  static const char *const reasons[][2] = {
      {"pipeline", whole},
      {"epochs", "each task goes through its data at its own pace, so give `steps`"},
      {"lora", "all of a component is trained"},
      {"model.freeze", "all of a component is trained"},
      {"model.tied", "to tie a task's head to its embedding, name one component first and last"},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(reasons); i++) {
    if (!job_has_key(self, reasons[i][0])) continue;
    return status_fail(error, STATUS_INVALID, "a job with `tasks` cannot have `%s`: %s",
                       reasons[i][0], reasons[i][1]);
  }
  return !self->torch.task || !self->component_tree ||
         status_fail(error, STATUS_INVALID, "`components` gives the layers of native models only");
}

static bool read_table(job *self, status *error) {
  task_table *table = &self->tasks;
  const char *name;
  json_t *tree;
  json_object_foreach(self->task_tree, name, tree) {
    if (!json_is_null(tree) && !read_task(self, name, tree, error)) return false;
  }
  if (!table->count || table->count > MAX_TASKS) {
    return status_fail(error, STATUS_INVALID,
                       "tasks must map 1 to %d names to their keys, such as {en: {rank: 0, ...}}",
                       MAX_TASKS);
  }
  qsort(table->tasks, table->count, sizeof *table->tasks, compare_names);
  bool ok = collect_components(self, error);
  for (size_t i = 0; ok && i < table->count; i++) ok = link_components(self, i, error);
  for (int64_t rank = 0; ok && rank < table->ranks; rank++) ok = check_rank(table, rank, error);
  return ok;
}

bool job_tasks_settle(job *self, status *error) {
  if (!self->task_tree) {
    const char *name = self->component_tree ? "components" : "task_sampling";
    return !job_has_key(self, name) ||
           status_fail(error, STATUS_INVALID, "%s is for a job with `tasks`", name);
  }
  if (!refuse_other_keys(self, error) || !read_table(self, error)) return false;
  self->tasks.seed = (uint64_t)self->seed;
  self->stages = 1;
  self->replicas = self->tasks.ranks;
  self->schedule = SCHEDULE_SYNC;
  return true;
}

void job_tasks_clear(job *self) {
  for (size_t i = 0; self->task_jobs && i < self->tasks.count; i++)
    json_decref(self->task_jobs[i].document);
  for (size_t i = 0; i < self->tasks.component_count; i++) free(self->tasks.components[i].tasks);
  free(self->task_jobs);
  free(self->tasks.components);
  free(self->tasks.tasks);
}
