#include "services/cli/export_job.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/commits.h"
#include "services/worker/job_model.h"
#include "services/worker/job_sources.h"

static const char *name_of(const json_t *identity) {
  return json_string_value(json_object_get(identity, "name"));
}

json_t *export_job_identity(const export_set *set, const char *name) {
  json_t *found = NULL;
  for (size_t i = 0; !found && i < set->count; i++) {
    ProtobufCBinaryData bytes = set->components[i]->definition->metadata;
    json_t *origin = json_loadb((const char *)bytes.data, bytes.len, 0, NULL);
    json_t *identity = json_object_get(origin, "job");
    if (name_of(identity) && !strcmp(name_of(identity), name)) found = json_incref(identity);
    json_decref(origin);
  }
  return found;
}

static bool has_tensors(const export_set *set, size_t first, const layout *wanted) {
  bool same = set->tensors.count - first == wanted->count;
  for (size_t i = 0; same && i < wanted->count; i++) {
    const layout_tensor *found = &set->tensors.tensors[first + i];
    same = !strcmp(found->name, wanted->tensors[i].name) &&
           shape_equal(&found->shape, &wanted->tensors[i].shape);
  }
  return same;
}

static bool add_components(export_set *set, const json_t *identity,
                           const model_partition *partition, status *error) {
  export_set_clear(set);
  for (size_t i = 0; i < partition->count; i++) {
    char *name = memory_format("%s/%s", name_of(identity), partition->components[i].name);
    size_t first = set->tensors.count;
    bool added = export_set_add(set, name, error);
    free(name);
    if (!added) return status_wrap(error, "%s does not have all of the job", set->source->where);
    if (!has_tensors(set, first, &partition->components[i].tensors)) {
      return status_fail(error, STATUS_CONFLICT, "'%s' has other tensors than the job's model",
                         set->components[i]->name);
    }
  }
  return true;
}

// A run that was killed may have left a commit on only some of its components.
static bool rewind_to_complete(export_set *set, status *error) {
  int64_t step = survey_newest_complete(&(survey){set->components, set->count});
  if (step < 0) return status_fail(error, STATUS_CONFLICT, "the job's components share no commit");
  for (size_t i = 0; i < set->count; i++) {
    PbComponent *each = set->components[i];
    if (each->version == (uint64_t)step) continue;
    PbRewindRequest message = PB_REWIND_REQUEST__INIT;
    message.component = each->name;
    message.label_case = PB_REWIND_REQUEST__LABEL_TAG;
    message.tag = (uint64_t)step;
    client_request request = {&message};
    if (!client_call(set->source->client, &request, (void *)&set->components[i], error)) {
      set->components[i] = each;
      return false;
    }
    rpc_free(each);
  }
  return true;
}

typedef struct job_source {
  export_set *set;
  model_partition partition;
} job_source;

static bool pull(void *context, size_t component, float *values, status *error) {
  job_source *self = context;
  size_t size = (size_t)self->partition.components[component].tensors.elements * sizeof(float);
  return export_set_pull(self->set, component, values, size, error);
}

static bool write_model(export_set *set, const json_t *identity, const model_config *config,
                        const export_job_options *options, status *error) {
  job_source source = {.set = set};
  int stages = (int)json_integer_value(json_object_get(identity, "pipeline.stages"));
  model_partition_create(config, stages, &source.partition);
  folder_content content = options->format;
  content.config = config;
  content.partition = &source.partition;
  content.source = pull;
  content.context = &source;
  set->type = DTYPE_FP32;
  bool ok = add_components(set, identity, &source.partition, error) &&
            (!set->source->own || rewind_to_complete(set, error)) &&
            export_set_check_versions(set, error) &&
            (options->is_file ? folder_export_file : folder_export)(options->out, &content, error);
  model_partition_clear(&source.partition);
  return ok;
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

bool export_job_write(export_set *set, const json_t *identity, const export_job_options *options,
                      status *error) {
  const char *base = options->base;
  if (base && !json_object_get(identity, "model.path")) {
    return status_fail(error, STATUS_INVALID, "--base is for a job with a model.path");
  }
  char *fetched = NULL;
  model_config config;
  bool ok = find_base(identity, &base, &fetched, error) &&
            job_recall_model(identity, base, &config, error);
  if (!ok) status_add_context(error, "the job's model.path, or --base if it has moved");
  if (ok && options->merge && !config.lora.rank) {
    ok = status_fail(error, STATUS_INVALID, "--merge is for a job with adapters");
  }
  config.lora.merge = options->merge;
  ok = ok && write_model(set, identity, &config, options, error);
  free(fetched);
  return ok;
}
