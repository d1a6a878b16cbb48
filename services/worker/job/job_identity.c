// What makes two jobs the same computation. Every key counts unless it is listed here.
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/job/job_model.h"
#include "services/worker/job/job_torch.h"

static const char total_steps[] = "lr_schedule.total_steps";

// Files count by their content, which is among the workload's facts.
static bool is_file(const char *name) {
  return !strcmp(name, "data.text") || !strcmp(name, "data.validation");
}

static bool may_change(const char *name) {
  static const char *const names[] = {"out",
                                      "steps",
                                      "device",
                                      "gpu_memory_gib",
                                      "threads",
                                      "commit_every",
                                      "commit_seconds",
                                      "keep_last",
                                      "keep_best",
                                      "hang_seconds",
                                      "services",
                                      "mirror",
                                      "service_device",
                                      "model.stream",
                                      "gap_every",
                                      "lora.merge",
                                      "epochs",
                                      "model.task",
                                      "pipeline.recompute",
                                      "pipeline.transport",
                                      "pipeline.transport_seconds",
                                      "pipeline.placement"};
  for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
    if (!strcmp(names[i], name)) return true;
  }
  return is_file(name);
}

// A new reference, or NULL where the key has no value.
static json_t *value_of(const key *entry, const void *field) {
  switch (entry->type) {
    case KEY_INTEGER:
      return json_integer(*(const int64_t *)field);
    case KEY_NUMBER:
      return json_real(*(const double *)field);
    case KEY_PAIR:
      return json_pack("[ff]", ((const double *)field)[0], ((const double *)field)[1]);
    case KEY_FLAG:
      return json_boolean(*(const bool *)field);
    case KEY_TEXT:
      return json_string(*(const char *const *)field);
    case KEY_CHOICE:
      return json_string(entry->choices[*(const int *)field]);
    case KEY_TREE:
      return json_deep_copy(*(json_t *const *)field);
  }
  abort();
}

static void add_flattened(json_t *identity, const char *name, json_t *value) {
  if (!json_is_object(value)) json_object_set(identity, name, value);
  const char *part;
  json_t *inner;
  json_object_foreach(value, part, inner) {
    char *dotted = memory_format("%s.%s", name, part);
    add_flattened(identity, dotted, inner);
    free(dotted);
  }
}

// A default is the same as its value written out, and a task that is null as none.
static void identify_tasks(const job *self, json_t *identity) {
  json_object_set_new(identity, "tasks", json_integer((json_int_t)self->tasks.count));
  const char *name;
  json_t *tree;
  json_object_foreach(self->task_tree, name, tree) {
    char *dotted = memory_format("tasks.%s", name);
    if (json_is_null(tree)) json_object_del(identity, dotted);
    free(dotted);
  }
  for (size_t i = 0; i < self->tasks.count; i++) {
    const task_entry *task = &self->tasks.tasks[i];
    json_t *turns = json_pack("{s:{s:f,s:I,s:I}}", task->name, "weight", task->weight, "rank",
                              (json_int_t)task->rank, "first_step", (json_int_t)task->first_step);
    add_flattened(identity, "tasks", turns);
    json_decref(turns);
  }
}

json_t *job_identity(const job *self, json_t *facts) {
  job_settings settings = {.job = *self};
  settings.lag = self->lag == JOB_LAG_STEP ? json_string("step") : json_integer(self->lag);
  json_t *identity = json_object();
  for (const key *entry = job_keys; entry->name; entry++) {
    if (may_change(entry->name) || (self->torch.task && job_torch_ignores(entry->name))) continue;
    json_t *value = value_of(entry, (const char *)&settings + entry->offset);
    if (value) add_flattened(identity, entry->name, value);
    json_decref(value);
  }
  json_decref(settings.lag);
  if (self->torch.task) {
    json_object_set_new(identity, "model.type", json_string("torch"));
  } else {
    job_identify_model(self, identity);
  }
  if (self->tasks.count) identify_tasks(self, identity);
  json_object_update(identity, facts);
  return identity;
}

bool job_identity_is_torch(const json_t *identity) {
  const char *type = json_string_value(json_object_get(identity, "model.type"));
  return type && !strcmp(type, "torch");
}

// json_equal, but 1 equals 1.0, and NULL equals NULL.
static bool is_same(const json_t *a, const json_t *b) {
  if (!a || !b) return a == b;
  if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b)) {
    return json_number_value(a) == json_number_value(b);
  }
  if (!json_is_array(a) || !json_is_array(b)) return json_equal(a, b);
  for (size_t i = 0; i < MAXIMUM(json_array_size(a), json_array_size(b)); i++) {
    if (!is_same(json_array_get(a, i), json_array_get(b, i))) return false;
  }
  return true;
}

// The first of the names in `from` whose value in `other` is not the same, or NULL.
static const char *find_difference(const json_t *from, const json_t *other) {
  const char *name;
  json_t *value;
  json_object_foreach((json_t *)from, name, value) {
    if (!is_same(value, json_object_get(other, name))) return name;
  }
  return NULL;
}

static char *show(const json_t *value) {
  if (json_is_string(value)) return memory_string(json_string_value(value));
  return value ? json_dumps(value, JSON_ENCODE_ANY) : memory_string("not set");
}

// Past its end a schedule with no floor has no rate, so pinning its length would be refused.
static void advise_on_length(const json_t *identity, const json_t *earlier, const char *length,
                             status *error) {
  bool is_longer = json_number_value(json_object_get(identity, total_steps)) >
                   json_number_value(json_object_get(earlier, total_steps));
  bool has_floor = json_number_value(json_object_get(earlier, "lr_schedule.floor")) > 0;
  char *pin = is_longer && !has_floor ? memory_string("")
                                      : memory_format("pin %s=%s, or ", total_steps, length);
  status_set(error, STATUS_CONFLICT,
             "%s. A schedule keeps its length: %sgo on from the finished model in a new run, with "
             "another `out` and model.path=OUT/model",
             error->message, pin);
  free(pin);
}

bool job_check_identity(const json_t *identity, const json_t *earlier, const char *whose,
                        status *error) {
  const char *name = find_difference(identity, earlier);
  if (!name) name = find_difference(earlier, identity);
  if (!name) return true;
  // A warm-up may be derived from the schedule's length, which is then the cause.
  if (!strcmp(name, "lr_schedule.warmup_steps") &&
      !is_same(json_object_get(identity, total_steps), json_object_get(earlier, total_steps))) {
    name = total_steps;
  }
  char *now = show(json_object_get(identity, name));
  char *before = show(json_object_get(earlier, name));
  if (!is_file(name)) {
    status_set(error, STATUS_CONFLICT, "the job contradicts %s: %s is %s, but was %s", whose, name,
               now, before);
  } else {
    status_set(error, STATUS_CONFLICT, "the job contradicts %s: %s has other content", whose, name);
  }
  if (!strcmp(name, total_steps)) advise_on_length(identity, earlier, before, error);
  free(now);
  free(before);
  return false;
}

// Replicas decide a step's data, and gap-aware steps have state of their own.
static json_t *without_pipeline(const json_t *identity) {
  json_t *rest = json_object();
  const char *name;
  json_t *value;
  json_object_foreach((json_t *)identity, name, value) {
    bool stays = !strcmp(name, "pipeline.replicas") || !strcmp(name, "pipeline.gap_aware");
    bool is_pipeline =
        !strncmp(name, "pipeline.", strlen("pipeline.")) || !strcmp(name, "clip_mode");
    if (stays || !is_pipeline) json_object_set(rest, name, value);
  }
  return rest;
}

bool job_check_resumable(const json_t *identity, const json_t *earlier, const char *whose,
                         status *error) {
  // The components of tasks are never cut anew.
  if (json_object_get(identity, "tasks"))
    return job_check_identity(identity, earlier, whose, error);
  json_t *now = without_pipeline(identity);
  json_t *before = without_pipeline(earlier);
  bool is_same_job = job_check_identity(now, before, whose, error);
  json_decref(now);
  json_decref(before);
  return is_same_job;
}
