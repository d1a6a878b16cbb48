#include "services/hosted/hosted_workload.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/hosted/calls.h"
#include "services/hosted/description.h"
#include "services/hosted/hosted_module.h"

typedef struct hosted {
  workload public;
  const wp_workload *host;
  json_t *hidden_matrices;  // as keys
} hosted;

typedef struct hosted_result {
  wp_result public;
  const hosted *owner;
  const workload_result *source;
} hosted_result;

static const wp_workload *host_of(const workload *self) { return ((const hosted *)self)->host; }

static workload_hardware find_hardware(const workload *self, bool with_gpus) {
  return (workload_hardware){
      .gpus = with_gpus ? host_of(self)->gpus : 0,
      .why_no_gpu = {STATUS_UNSUPPORTED, "the model's framework finds no GPU"},
      .cpu_has_bf16 = host_of(self)->cpu_has_bf16};
}

static bool initialize(workload *self, size_t component, float *values, status *error) {
  const wp_workload *host = host_of(self);
  wp_call call = {0};
  return call_heed(host->initialize(host->context, component, values, &call), &call, error);
}

static bool is_hidden_matrix(const workload *self, const layout_tensor *tensor) {
  return json_object_get(((const hosted *)self)->hidden_matrices, tensor->name) != NULL;
}

static module *open_module(workload *self, const workload_stage *stage, device **memory,
                           status *error) {
  *memory = NULL;
  return hosted_module_open(host_of(self), stage, error);
}

bool wp_result_read(const wp_result *result, size_t component, float *values, wp_call *call) {
  const hosted_result *self = (const hosted_result *)result;
  status error = {STATUS_NOT_FOUND, "there is no such component"};
  bool ok = component < self->owner->public.partition.count &&
            self->source->read(self->source->context, component, values, &error);
  return call_tell(ok, &error, call);
}

static int sync_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
  (void)info, (void)place;
  if (kind == FTW_SL) return 0;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return -1;
  int failed = fsync(descriptor);
  return close(descriptor) || failed;
}

// The folder is about to replace the earlier model.
static bool sync_files(const char *folder, status *error) {
  enum { OPEN_FOLDERS = 8 };
  return nftw(folder, sync_entry, OPEN_FOLDERS, FTW_PHYS) == 0 ||
         status_fail_errno(error, "cannot write the folder '%s'", folder);
}

static bool write_model(workload *public, const char *folder, const workload_result *source,
                        status *error) {
  const hosted *self = (hosted *)public;
  const wp_workload *host = self->host;
  wp_bytes *states = hosted_module_states(source->states, source->state_count);
  hosted_result result = {{states, source->state_count}, self, source};
  wp_call call = {0};
  bool ok =
      files_make_folder(folder, error) &&
      call_heed(host->write_model(host->context, folder, &result.public, &call), &call, error) &&
      sync_files(folder, error);
  free(states);
  return ok;
}

static void destroy(workload *public) {
  model_partition_clear(&public->partition);
  json_decref(public->identity);
  json_decref(public->description);
  free(public->tasks);
  json_decref(((hosted *)public)->hidden_matrices);
  free(public);
}

static bool check_callbacks(const wp_workload *host, status *error) {
  bool has_all = host && host->description && host->initialize && host->open_stage &&
                 host->forward && host->backward && host->save_state && host->restore_state &&
                 host->average_state && host->end_evaluation && host->write_model;
  return has_all || status_fail(error, STATUS_INVALID,
                                "a workload needs its description and every callback but pin");
}

workload *hosted_workload_open(const wp_workload *host, job *settings, status *error) {
  static const workload_table table = {.find_hardware = find_hardware,
                                       .initialize = initialize,
                                       .is_hidden_matrix = is_hidden_matrix,
                                       .open_module = open_module,
                                       .write_model = write_model,
                                       .destroy = destroy};
  hosted *self = memory_new(hosted, 1);
  *self = (hosted){{&table}, host, json_object()};
  if (check_callbacks(host, error) &&
      description_read(host->description, settings, &self->public, self->hidden_matrices, error) &&
      job_fit_epochs(settings, self->public.epoch_batches, error)) {
    return &self->public;
  }
  destroy(&self->public);
  return NULL;
}
