#include "services/worker/native/native.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/devices.h"
#include "services/worker/models/folder.h"
#include "services/worker/native/native_module.h"

typedef struct native {
  workload public;
  const job *job;
  dataset *data;
} native;

static module *open_module(workload *public, const workload_stage *stage, device **memory,
                           status *error) {
  const native *self = (native *)public;
  return native_module_open(&(native_source){self->job, self->data}, 1, stage, memory, error);
}

static double relative_cost(const workload *public, int stage) {
  const job *settings = ((native *)public)->job;
  return model_relative_cost(&settings->model, (int)settings->stages, stage);
}

static workload_hardware find_hardware(const workload *public, bool with_gpus) {
  (void)public;
  return devices_find(with_gpus);
}

static bool initialize(workload *public, size_t component, float *values, status *error) {
  const job *settings = ((native *)public)->job;
  const layout *tensors = &public->partition.components[component].tensors;
  return model_first_weights(&settings->model, tensors, DTYPE_FP32, values, error);
}

static bool is_hidden_matrix(const workload *public, const layout_tensor *tensor) {
  (void)public;
  return model_is_hidden_matrix(tensor);
}

static bool write_model(workload *public, const char *folder, const workload_result *result,
                        status *error) {
  const native *self = (native *)public;
  model_config config = self->job->model;
  config.chat_template = self->data->chat_template;
  folder_content content = {&config, &public->partition, result->read, result->context};
  return folder_export(folder, &content, error);
}

static void destroy(workload *public) {
  native *self = (native *)public;
  model_partition_clear(&public->partition);
  json_decref(public->identity);
  json_decref(public->description);
  dataset_close(self->data);
  free(self);
}

dataset *native_open_data(job *settings, buffer *content, status *error) {
  dataset_options options = settings->data;
  options.path = settings->text;
  options.content = content;
  options.sequences = settings->micro_batch;
  options.length = settings->length;
  options.may_shorten = !job_has_key(settings, "model.context");
  options.seed = (uint64_t)settings->seed;
  options.bucketing = settings->bucketing;
  if (options.bucketing.tokens) {
    options.pack = false;
    options.length = MINIMUM(options.length, options.bucketing.tokens);
  }
  dataset *data = dataset_open(&options, error);
  if (!data) return NULL;
  settings->micro_batch = data->sequences;
  settings->model.length = settings->length = data->length;
  return data;
}

const dataset *native_data(const workload *public) { return ((const native *)public)->data; }

static json_t *show_checksum(uint64_t checksum) {
  return json_sprintf("checksum %016" PRIx64, checksum);
}

static json_t *identify(const job *settings, const dataset *data) {
  json_t *validation = settings->data.validation ? show_checksum(data->validation_checksum) : NULL;
  return json_pack("{so so* ss*}", "data.text", show_checksum(data->checksum), "data.validation",
                   validation, "data.chat_template", data->chat_template);
}

workload *native_open(job *settings, buffer *content, status *error) {
  static const workload_table table = {.find_hardware = find_hardware,
                                       .initialize = initialize,
                                       .is_hidden_matrix = is_hidden_matrix,
                                       .relative_cost = relative_cost,
                                       .open_module = open_module,
                                       .write_model = write_model,
                                       .destroy = destroy};
  dataset *data = native_open_data(settings, content, error);
  if (!data) return NULL;
  native *self = memory_new(native, 1);
  *self = (native){.job = settings, .data = data};
  self->public = (workload){.table = &table,
                            .identity = identify(settings, data),
                            .epoch_batches = data->epoch_batches,
                            .held_out_batches = data->held_out_batches};
  model_partition_create(&settings->model, (int)settings->stages, &self->public.partition);
  self->public.description = folder_describe_for_readers(&settings->model, error);
  if (self->public.description && job_fit_epochs(settings, self->public.epoch_batches, error)) {
    return &self->public;
  }
  destroy(&self->public);
  return NULL;
}
