// Runs one rank of a training job inside another program, which supplies the model and the data.
// The library keeps the schedule, the weights' versions, the commits and the links between stages.
// weighpoint.torch.pipeline is the binding for PyTorch, and weighpoint.h has the conventions.
//
// A process has one rank at a time. Callbacks come on the thread that calls wp_rank_run; one that
// fails returns false with a code and a message in its wp_call. Arrays are in host memory
// unless they are marked.
#ifndef WEIGHPOINT_RANK_H
#define WEIGHPOINT_RANK_H

#include "weighpoint.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// When a backward's gradients are due.
typedef enum wp_summing {
  WP_SUM_NOW,
  // Those of a step, whose arrays start as zeros that nothing else touches: by the end of its last.
  WP_SUM_GOES_ON,
  WP_SUM_ENDS,
} wp_summing;

// One micro-batch on one stage. Backward gets weights with the values that its forward had, though
// maybe at another address, and the same `input`.
typedef struct wp_pass {
  bool evaluates;  // there will be no backward
  // With recomputation, the first forward need keep nothing. The repeat comes just before backward,
  // must draw the same random numbers and leave the stage's state alone, and sends nothing.
  bool will_repeat, is_repeat;
  int64_t epoch, index;  // which micro-batch; in an evaluation, `index` counts the held-out ones
  size_t task;           // in a job with `tasks`: whose, in the order of their names

  // For each component that the stage uses, in the workload's order, or for each of the task's in
  // the job's order: its tensors end to end.
  const void *const *weights;
  const int64_t *weights_id;  // equal ids have equal values, until the next open_stage
  float *const *gradients;    // backward adds to them,
  bool *const *has_gradient;  // and raises the flag of each tensor that it has added to
  wp_summing summing;
  // A GPU is to hold `weight_sets` of each component's weights (0 if the library cannot tell).
  // These are some that a later pass will get, or NULL, and last as long as this pass.
  const void *const *next_weights;
  const int64_t *next_weights_id;
  int weight_sets;

  wp_bytes input;     // what the stage before this one sent in its forward
  wp_bytes d_output;  // backward: what the stage after it sent in its backward
  // Those two and what is claimed are in the GPU's memory. The pass's work on them must be complete
  // when it returns.
  bool on_gpu;

  float loss_scale;  // the gradients are to be those of loss_scale * loss
  // The last stage's forward sets the loss, summed over tokens or examples, and their number.
  double loss, count;
  double examples;   // likewise, for the speed that is shown
  size_t gpu_bytes;  // backward may set the most that the stage has held on its GPU
} wp_pass;

// Room, aligned to 64 bytes, for what a pass sends to the neighbouring stage. Once in a pass.
void *wp_pass_claim(wp_pass *pass, size_t size, wp_call *call);

// A trained model.
typedef struct wp_result {
  const wp_bytes *states;  // what save_state gave on each stage, maybe with other cuts
  size_t state_count;
} wp_result;

// Fills `values` with all of a component's tensors.
bool wp_result_read(const wp_result *result, size_t component, float *values, wp_call *call);

typedef struct wp_stage {
  int stage;
  wp_dtype precision;  // of the weights
  int gpu;             // -1 for the CPU
  int threads;
} wp_stage;

// Bytes that a callback gives must last until the next callback.
typedef struct wp_workload {
  // JSON, the same on every rank. Component s is "stage<s>", which only stage s uses and which may
  // be empty. Those that several stages share follow. Muon takes the `hidden_matrices`. A run is
  // resumed only with the same `identity`, which must not depend on the cuts. `model` is
  // optional, and is what readers get: see Model in parameters.proto.
  //   {"components": [{"name": "stage0", "users": [0], "tensors": {"w": [2, 3]}}, ...],
  //    "hidden_matrices": ["w"], "identity": {"data": "..."},
  //    "model": {"config": {"model_type": "bert"}, "has_frozen": false},
  //    "epoch_batches": 100, "held_out_batches": 10}
  // With `tasks`, the components are the job's, in the order of their names and with the users [0],
  // and "tasks" lists the last two keys for each task.
  const char *description;
  int gpus;  // that this process can use
  bool cpu_has_bf16;
  bool takes_gpu_memory;  // passes may be `on_gpu`, for NCCL; GPUs then have CUDA's numbers
  void *context;

  bool (*initialize)(void *context, size_t component, float *values, wp_call *call);
  // Begins anew, with the first state. It comes again if the job goes back to a commit.
  bool (*open_stage)(void *context, const wp_stage *stage, wp_call *call);
  bool (*forward)(void *context, wp_pass *pass, wp_call *call);
  bool (*backward)(void *context, wp_pass *pass, wp_call *call);

  // Up to 2 MiB that training forwards change, such as batch statistics. Restoring gets what all
  // stages saved, maybe with other cuts. Averaging gets what this stage's replicas saved.
  bool (*save_state)(void *context, wp_bytes *saved, wp_call *call);
  bool (*restore_state)(void *context, const wp_bytes *stages, size_t count, wp_call *call);
  bool (*average_state)(void *context, const wp_bytes *replicas, size_t count, wp_call *call);

  // On the last stage, after an evaluation: a JSON object of figures, such as {"accuracy": 0.9}.
  bool (*end_evaluation)(void *context, wp_bytes *figures, wp_call *call);
  // On one rank, at the job's end. The folder is empty, and then takes the earlier model's place.
  bool (*write_model)(void *context, const char *folder, const wp_result *result, wp_call *call);

  // May be NULL. For a stage on a GPU: memory that will hold weights or gradients, and with a size
  // of 0, such memory before it is freed. It goes on after a failure.
  bool (*pin)(void *context, void *memory, size_t size, wp_call *call);
} wp_workload;

// Cuts `count` layers of these costs into stages that are as even as can be. Sets firsts[s] to the
// first layer of stage s, and firsts[stages] to `count`. False unless 1 <= stages <= count.
bool wp_balance(const double *costs, size_t count, size_t stages, size_t *firsts);

typedef struct wp_rank wp_rank;

// `words` are those of `weighpoint worker`, and end with NULL. They must outlive the rank.
wp_rank *wp_rank_open(char **words, wp_call *call);

// JSON: "rank", "ranks", "local_ranks", "has_services", and the job's "out", "task", "args",
// "cuts", "stages", "micro_batch", "seed", "tasks", "bucketing", "device" and "threads". It lasts
// as long as the rank.
const char *wp_rank_job(const wp_rank *self);

// Buckets examples by the job's rule. They arrive in the order of `lengths`. Micro-batch b gets
// order[firsts[b]] to order[firsts[b + 1] - 1]; `order` has room for `examples` numbers, and
// `firsts` for one more. With `in_order`, a micro-batch is a run of them. Returns the number of
// micro-batches, or 0 on failure.
int64_t wp_rank_cut_buckets(const wp_rank *self, const int64_t *lengths, int64_t examples,
                            bool in_order, int64_t *order, int64_t *firsts, wp_call *call);

// For a job that names no services, whose ranks are on one machine. One rank claims `out` as
// `weighpoint train` does, learns the run's name, and starts a service on OUT/state, as wp_connect
// can. Then every rank is told both.
const char *wp_rank_claim_folder(wp_rank *self, wp_call *call);
void wp_rank_use_service(wp_rank *self, const char *name, const char *address);

// Trains to the job's end. Meanwhile SIGINT and SIGTERM make the job commit and stop, and this call
// fail with WP_INTERRUPTED.
bool wp_rank_run(wp_rank *self, const wp_workload *workload, wp_call *call);

// For a rank whose words have --serve, in place of wp_rank_run; wp_rank_job then has "serves", and
// "store", the folder for a service of its own if it needs one. The workload has one component, and
// its passes are as services/worker/serving/serving.h says. `schema` is JSON:
//   {"inputs": [{"name": "x", "type": "FP32", "shape": [1024]}], "outputs": [...]}
bool wp_rank_serve(wp_rank *self, const wp_workload *workload, const char *schema, wp_call *call);

void wp_rank_free(wp_rank *self);

// For a process that stands in for `weighpoint worker`: hands a failure to the `weighpoint train`
// that started it, or else prints it. Returns the exit status.
int wp_rank_report(const wp_call *failure);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
