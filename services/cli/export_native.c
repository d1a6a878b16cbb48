#include "services/cli/export_native.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/cli/export_task.h"
#include "services/worker/job/job_model.h"
#include "services/worker/job/job_sources.h"
#include "services/worker/models/folder.h"

typedef struct native_source {
  reading *commit;
  model_partition partition;
  size_t *parts;  // for a task: where each of its components is in the commit
  // A tied task's first component has both ends of its model, but a part comes only once.
  bool reads_first_twice;
  buffer *first;
  char *fetched;
} native_source;

static bool has_tensors(const reading *commit, size_t index, const layout *wanted) {
  layout found = {0};
  bool same =
      reading_add_tensors(commit, index, &found, &(status){0}) && found.count == wanted->count;
  for (size_t i = 0; same && i < wanted->count; i++) {
    same = !strcmp(found.tensors[i].name, wanted->tensors[i].name) &&
           shape_equal(&found.tensors[i].shape, &wanted->tensors[i].shape);
  }
  layout_clear(&found);
  return same;
}

static bool check_tensors(const native_source *self, status *error) {
  bool same = self->commit->count == self->partition.count;
  for (size_t i = 0; same && i < self->partition.count; i++) {
    same = has_tensors(self->commit, i, &self->partition.components[i].tensors);
  }
  return same || status_fail(error, STATUS_CONFLICT,
                             "the job's components have other tensors than its model");
}

static bool pull(void *context, size_t component, float *values, status *error) {
  native_source *self = context;
  size_t size = (size_t)self->partition.components[component].tensors.elements * sizeof(float);
  size_t place = self->parts ? self->parts[component] : component;
  if (!self->reads_first_twice || component > 0)
    return reading_receive(self->commit, place, (struct iovec){values, size}, error);
  if (!self->first) {
    self->first = buffer_create(size, error);
    if (!self->first ||
        !reading_receive(self->commit, place, (struct iovec){self->first->data, size}, error))
      return false;
  }
  memcpy(values, self->first->data, size);
  return true;
}

// The folder that the job started from, or NULL if it had none. *fetched is for free().
static bool find_base(const json_t *identity, const char **folder, char **fetched, status *error) {
  const char *name = json_string_value(json_object_get(identity, "model.path"));
  const char *commit = json_string_value(json_object_get(identity, "model.revision"));
  if (*folder) return true;
  *folder = name;
  if (commit) *folder = *fetched = job_fetch_model(name, commit, error);
  return !commit || *fetched;
}

static bool recall_model(native_source *self, const json_t *identity,
                         const export_job_options *options, model_config *config, status *error) {
  const char *base = options->base;
  if (base && !json_object_get(identity, "model.path")) {
    return status_fail(error, STATUS_INVALID, "--base is for a job with a model.path");
  }
  if (!find_base(identity, &base, &self->fetched, error) ||
      !job_recall_model(identity, base, config, error)) {
    return status_wrap(error, "the job's model.path, or --base if it has moved");
  }
  config->lora.merge = options->merge;
  return !options->merge || config->lora.rank ||
         status_fail(error, STATUS_INVALID, "--merge is for a job with adapters");
}

static bool find_components(native_source *self, const json_t *identity, const char *task,
                            model_config *config, status *error) {
  if (task) {
    self->parts = memory_new(size_t, MODULE_MAX_COMPONENTS);
    export_task found = {&self->partition, self->parts};
    return export_task_find(self->commit, identity, task, config, &found, error);
  }
  int stages = (int)json_integer_value(json_object_get(identity, "pipeline.stages"));
  model_partition_create(config, stages, &self->partition);
  return check_tensors(self, error);
}

static bool write_model(native_source *self, const json_t *identity,
                        const export_job_options *options, const export_target *target,
                        status *error) {
  model_config config;
  if (!recall_model(self, identity, options, &config, error) ||
      !export_task_check(identity, options->task, error) ||
      !find_components(self, identity, options->task, &config, error)) {
    return false;
  }
  self->reads_first_twice = options->task && config.tied;
  folder_content content = {&config,
                            &self->partition,
                            pull,
                            self,
                            .converts = target->converts,
                            .type = target->type,
                            .shard_bytes = target->shard_bytes};
  return (target->is_file ? folder_export_file : folder_export)(target->path, &content, error);
}

bool export_native_write(reading *commit, const json_t *identity, const export_job_options *options,
                         const export_target *target, status *error) {
  native_source self = {commit};
  bool ok = write_model(&self, identity, options, target, error);
  buffer_release(self.first);
  free(self.parts);
  free(self.fetched);
  model_partition_clear(&self.partition);
  return ok;
}
