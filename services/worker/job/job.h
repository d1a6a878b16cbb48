// A training job: a YAML file and overrides, checked and with every default filled in.
#ifndef SERVICES_WORKER_JOB_JOB_H
#define SERVICES_WORKER_JOB_JOB_H

#include <jansson.h>

#include "services/base/keys.h"
#include "services/worker/data/dataset.h"
#include "services/worker/models/model.h"
#include "services/worker/sampler.h"
#include "services/worker/schedule.h"

// In `out`.
#define JOB_IDENTITY_FILE "job.json"
#define JOB_MODEL_FOLDER "model"

enum {
  JOB_MAX_STAGES = PARTITION_MAX_STAGES,
  JOB_MAX_RANKS = 1024,
  JOB_LAG_STEP = SCHEDULE_LAG_STEP,
  JOB_SCHEDULE_AUTO = SCHEDULE_SEQ + 1  // never once the job is read
};

typedef enum job_device { JOB_DEVICE_AUTO, JOB_DEVICE_CPU, JOB_DEVICE_CUDA } job_device;
typedef enum job_precision { JOB_PRECISION_AUTO, JOB_FP32, JOB_BF16 } job_precision;
typedef enum job_transport {
  JOB_TRANSPORT_AUTO,
  JOB_TRANSPORT_GRPC,
  JOB_TRANSPORT_NCCL
} job_transport;
typedef enum job_predict { JOB_PREDICT_MSNAG, JOB_PREDICT_LINEAR, JOB_PREDICT_NONE } job_predict;
typedef enum job_clip {
  JOB_CLIP_AUTO,
  JOB_CLIP_LOCAL,
  JOB_CLIP_PROPORTIONAL,
  JOB_CLIP_GLOBAL
} job_clip;

// A model and its data from a Python function, in place of the native ones.
typedef struct job_torch {
  const char *task;  // NULL for a native model
  json_t *args;      // an object, or NULL
  json_t *cuts;      // the names of the layers that begin the stages after the first, or NULL
} job_torch;

// When to stop early.
typedef enum patience_mode { PATIENCE_AUTO, PATIENCE_MIN, PATIENCE_MAX } patience_mode;

typedef struct patience_rule {
  int64_t evaluations;  // in a row with no improvement; 0 never stops
  const char *metric;   // as metrics.jsonl calls it: "val_loss"
  patience_mode mode;
  double min_delta;
} patience_rule;

typedef struct job {
  const char *out;
  const char *name;  // components are called NAME/stage0 and so on; by default `out`'s last part
  bool name_is_default;
  bool is_served;  // its stages answer calls, and have no data

  model_config model;
  const char *model_path;  // NULL for a model from scratch
  int64_t length;          // tokens in a sequence: model.context, at most the model's own
  bool streams;
  uint64_t fingerprint;  // of the folder's weights, if any of them are frozen
  const char *text;
  const char *model_name;      // model.path as it is given, of which model_path is the folder
  const char *model_revision;  // for a model from the hub, its commit
  char *fetched;               // and its folder
  dataset_options data;        // the other data keys; see native_open_data
  job_torch torch;
  bucket_rule bucketing;

  // With tasks there is one stage, whose replicas are the tasks' ranks.
  task_table tasks;
  json_t *task_tree, *component_tree;  // as they are given
  struct job *task_jobs;  // by native task: this job with its model and data; they borrow from it

  int64_t steps, micro_batch, step_every, seed;
  int64_t epochs;           // or 0
  int64_t steps_per_epoch;  // 0 if the data has no end; see job_fit_epochs
  double loss_multiplier;
  job_device device;
  double gpu_memory_gib;  // 0 for no limit
  job_precision precision;
  int64_t threads;  // of each worker; 0 shares this machine's processors among its workers

  int64_t stages, replicas;
  json_t *placement;  // each stage's device, or NULL
  job_transport transport;
  double transport_seconds;
  schedule_kind schedule;
  int64_t lag;  // or JOB_LAG_STEP
  job_predict predict;
  bool stash, recompute, nag, look_ahead;
  int64_t max_depth;  // or -1
  int64_t flush_first, flush_every;

  json_t *optimizer;         // as kernels/update takes it
  json_t *lr_schedule;       // likewise, with total_steps filled in where the schedule has an end
  bool schedule_fits_steps;  // total_steps was not given
  bool schedule_by_epoch;    // its `every` was given as "epoch"
  bool gap_aware;
  double clip_norm;  // 0: no clipping
  job_clip clip;     // never JOB_CLIP_AUTO once the job is read

  int64_t eval_every;    // 0: only after the last step
  int64_t eval_batches;  // at most so many micro-batches of the held-out text
  patience_rule early_stopping;
  int64_t gap_every;     // steps; 0: never
  int64_t commit_every;  // steps; 0: by time
  double commit_seconds;
  int64_t keep_last, keep_best;
  double hang_seconds;  // 0: never

  const char **services;
  size_t service_count;
  const char *mirror;    // for the service that `train` starts; may be NULL
  int service_uses_gpu;  // whether that service steps on one

  json_t *document;  // owns the text and trees above
} job;

// `path` may be NULL. Overrides are "dotted.key=value". The job's mistakes are STATUS_INVALID.
bool job_read(const char *path, char *const *overrides, size_t override_count, job *result,
              status *error);

// The same for `worker --serve`, where `step_every` and `pipeline.stages` are 1 by default.
bool job_read_served(const char *path, char *const *overrides, size_t override_count, job *result,
                     status *error);
void job_clear(job *self);

// Whether the job gives this dotted name a value, and does not leave it to the table's default.
static inline bool job_has_key(const job *self, const char *name) {
  return keys_lookup(self->document, name) != NULL;
}

static inline int64_t job_ranks(const job *self) { return self->stages * self->replicas; }

// Whether steps differ in their number of tokens or examples.
static inline bool job_batches_vary(const job *self) {
  return self->bucketing.tokens || self->tasks.count;
}

// For messages: "stage 1", "stage 1 of replica 2", or with tasks "rank 1".
typedef struct rank_name {
  char text[48];
} rank_name;
rank_name job_rank_name(const job *self, int rank);

// Settles `steps` and what follows from it, once an epoch's micro-batches are known: 0 for data
// that has no end.
bool job_fit_epochs(job *self, int64_t epoch_batches, status *error);

// The settings that decide what the job computes, by dotted name, and a workload's `facts`.
// The caller owns the result.
json_t *job_identity(const job *self, json_t *facts);

// Refuses with STATUS_CONFLICT, naming the first key that differs and both values. `whose` says
// where `earlier` is from: "the run in 'runs/demo'".
bool job_check_identity(const json_t *identity, const json_t *earlier, const char *whose,
                        status *error);

// The same, but the cuts and the schedule may differ.
bool job_check_resumable(const json_t *identity, const json_t *earlier, const char *whose,
                         status *error);

// Whether an identity is that of a job with a model.task. Accepts NULL.
bool job_identity_is_torch(const json_t *identity);

// Whether what crosses its cuts may go from GPU to GPU.
static inline bool job_may_have_routes(const job *self) {
  return self->stages > 1 && self->transport != JOB_TRANSPORT_GRPC;
}

#endif
