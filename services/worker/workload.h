// What a job trains: a model that is cut into stages, and its data. Native models are one kind, and
// PyTorch's another.
#ifndef SERVICES_WORKER_WORKLOAD_H
#define SERVICES_WORKER_WORKLOAD_H

#include <jansson.h>

#include "kernels/device.h"
#include "services/worker/module.h"
#include "services/worker/partition.h"

typedef struct workload workload;

typedef struct workload_stage {
  int stage;
  int replica;      // with tasks: the rank, whose tasks the module is for
  int slots;        // passes that may be under way at once
  dtype precision;  // of the weights that passes get
  int gpu;          // -1 for the CPU
  int threads;
  bool may_have_routes;  // so what crosses its cuts had better stay on its GPU
} workload_stage;

// A trained model, as the services hold it.
typedef struct workload_result {
  // Fills `values` with all of a component's tensors.
  bool (*read)(void *context, size_t component, float *values, status *error);
  void *context;
  const module_bytes *states;  // what the stages' modules saved, maybe with other cuts
  size_t state_count;
} workload_result;

// What a workload can compute on, in this process.
typedef struct workload_hardware {
  int gpus;
  status why_no_gpu;
  bool cpu_has_bf16;
} workload_hardware;

typedef struct workload_table {
  // Looking for GPUs starts their driver, which a job on the CPU spares.
  workload_hardware (*find_hardware)(const workload *self, bool with_gpus);

  // Fills `values` with a component's first weights. Only its first user asks.
  bool (*initialize)(workload *self, size_t component, float *values, status *error);
  // Whether Muon takes it.
  bool (*is_hidden_matrix)(const workload *self, const layout_tensor *tensor);

  // May be NULL. A stage's arithmetic over the mean of all stages'.
  double (*relative_cost)(const workload *self, int stage);

  // A rank has one module at a time, and opens another after each rewind. *memory is the device
  // that the passes' arrays are to be on, which the workload keeps as long as the module; or NULL
  // for the host's memory.
  module *(*open_module)(workload *self, const workload_stage *stage, device **memory,
                         status *error);

  // On one rank, at the job's end: writes the model into `folder`, which does not exist yet.
  bool (*write_model)(workload *self, const char *folder, const workload_result *result,
                      status *error);
  void (*destroy)(workload *self);
} workload_table;

// As the workload's fields of these names.
typedef struct workload_task {
  int64_t epoch_batches, held_out_batches;
} workload_task;

// Every rank of a job must have the same.
struct workload {
  const workload_table *table;
  model_partition partition;
  // An object with what decides the result besides the job's keys, such as the data's checksum.
  // It must not depend on the cuts.
  json_t *identity;
  // For readers: an object with any of "config" and "adapter_config", which are objects,
  // "base_model" and "has_frozen", as the API's Model has them. It may be NULL.
  json_t *description;
  int64_t epoch_batches;     // micro-batches in an epoch; 0 if the data has no end
  int64_t held_out_batches;  // may be 0
  workload_task *tasks;      // for each of the job's tasks, in place of those two
};

static inline bool workload_is_hidden_matrix(const void *context, const layout_tensor *tensor) {
  const workload *self = context;
  return self->table->is_hidden_matrix(self, tensor);
}

#endif
