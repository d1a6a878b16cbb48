#include "services/cli/export_task.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

#define TASK_PREFIX "tasks."

static const json_t *task_fact(const json_t *identity, const char *task, const char *name) {
  char *dotted = memory_format(TASK_PREFIX "%s.%s", task, name);
  const json_t *value = json_object_get(identity, dotted);
  free(dotted);
  return value;
}

// The length of NAME in a fact called tasks.NAME.components, of which each task has one; else 0.
static int task_name_length(const char *fact) {
  if (strncmp(fact, TASK_PREFIX, strlen(TASK_PREFIX)) != 0) return 0;
  const char *task = fact + strlen(TASK_PREFIX);
  size_t length = strcspn(task, ".");
  return strcmp(task + length, ".components") ? 0 : (int)length;
}

bool export_task_exists(const json_t *identity) {
  const char *fact;
  json_t *value;
  json_object_foreach((json_t *)identity, fact, value) {
    if (task_name_length(fact)) return true;
  }
  return false;
}

static bool refuse_task(const json_t *identity, status *error) {
  memory_text list;
  FILE *stream = memory_text_open(&list);
  const char *fact;
  json_t *value;
  json_object_foreach((json_t *)identity, fact, value) {
    int length = task_name_length(fact);
    if (length)
      fprintf(stream, "%s%.*s", ftell(stream) ? ", " : "", length, fact + strlen(TASK_PREFIX));
  }
  char *names = memory_text_close(&list);
  status_set(error, STATUS_INVALID, "--task must name one of the job's tasks: %s", names);
  free(names);
  return false;
}

bool export_task_check(const json_t *identity, const char *task, status *error) {
  if (!export_task_exists(identity)) {
    return !task || status_fail(error, STATUS_INVALID, "--task is for a job with `tasks`");
  }
  return (task && task_fact(identity, task, "components")) || refuse_task(identity, error);
}

// Adds a part's tensors without the start of their names, if that is COMPONENT/.
static bool add_if_named(const reading *commit, size_t part, const char *component, layout *own,
                         status *error) {
  layout found = {0};
  size_t length = strlen(component);
  bool ok = reading_add_tensors(commit, part, &found, error);
  for (size_t i = 0; ok && i < found.count; i++) {
    const char *name = found.tensors[i].name;
    if (strncmp(name, component, length) != 0 || name[length] != '/') break;
    ok = layout_add(own, name + length + 1, found.tensors[i].shape, error);
  }
  layout_clear(&found);
  return ok;
}

static bool has_all_tensors(const model_config *config, const model_partition *partition) {
  model_partition whole;
  model_partition_create(config, 1, &whole);
  const layout *wanted = &whole.components[0].tensors;
  size_t found = 0;
  for (const layout_tensor *each = wanted->tensors; each < wanted->tensors + wanted->count;
       each++) {
    for (size_t i = 0; i < partition->count; i++) {
      const layout_tensor *own = layout_find(&partition->components[i].tensors, each->name);
      if (own && shape_equal(&own->shape, &each->shape)) {
        found++;
        break;
      }
    }
  }
  bool has_all = found == wanted->count;
  model_partition_clear(&whole);
  return has_all;
}

bool export_task_find(const reading *commit, const json_t *identity, const char *task,
                      model_config *config, const export_task *result, status *error) {
  const json_t *listed = task_fact(identity, task, "components");
  size_t count = MINIMUM(json_array_size(listed), MODULE_MAX_COMPONENTS);
  config->tied = json_equal(json_array_get(listed, 0), json_array_get(listed, count - 1));
  config->layers = json_integer_value(task_fact(identity, task, "layers"));
  config->chat_template = json_string_value(task_fact(identity, task, "data.chat_template"));
  count -= config->tied;
  *result->partition = (model_partition){memory_new(model_component, count), count};
  bool ok = model_check(config, 1, error);
  for (size_t i = 0; ok && i < count; i++) {
    const char *name = json_string_value(json_array_get(listed, i));
    layout *own = &result->partition->components[i].tensors;
    for (size_t part = 0; ok && name && !own->count && part < commit->count; part++) {
      ok = add_if_named(commit, part, name, own, error);
      result->parts[i] = part;
    }
  }
  return ok && (has_all_tensors(config, result->partition) ||
                status_fail(error, STATUS_CONFLICT,
                            "the job's components have other tensors than the task's model"));
}
