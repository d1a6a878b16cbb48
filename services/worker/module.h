// What a stage computes. A module knows nothing of optimizers, schedules or other stages.
#ifndef SERVICES_WORKER_MODULE_H
#define SERVICES_WORKER_MODULE_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/status.h"

enum { MODULE_MAX_COMPONENTS = 16, MODULE_MAX_STATE_BYTES = 2 << 20 };

typedef enum module_mode {
  MODULE_TRAIN,     // keeps what backward needs in the slot
  MODULE_EVALUATE,  // uses the slot only while it runs
} module_mode;

// When a backward's gradients are due.
typedef enum module_summing {
  MODULE_SUM_NOW,
  // Those of a step, whose arrays start as zeros that nothing else touches: by the end of its last.
  MODULE_SUM_GOES_ON,
  MODULE_SUM_ENDS,
} module_summing;

// Which examples a pass is about. They, and its random numbers, follow from this and the seed
// alone.
typedef struct module_batch {
  int64_t epoch;  // 0 for held-out data, and for data that has no end
  int64_t index;  // of the micro-batch, in the epoch or in the held-out data
  size_t task;    // whose data and model it is; 0 in a job without `tasks`
} module_batch;

// Where a module puts a result whose size it learns only while it runs.
typedef struct module_outlet {
  // Room that is aligned to 64 bytes, or NULL with a message. At most once in a forward or
  // backward; one that does not call it sends no bytes.
  void *(*claim)(void *context, size_t size, status *error);
  void *context;
} module_outlet;

// Lets a pass return while its work is still queued on the module's `gpu`, and hears how it goes.
typedef struct module_watcher {
  // What is queued between `false` and `true` only waits for transfers.
  void (*note_work)(void *context, bool is_working);
  // Or NULL. Backward will queue nothing more that touches these gradients on the device.
  void (*note_gradients)(void *context, const float *gradients, int64_t count);
  void *context;
} module_watcher;

// One micro-batch on one stage. Arrays are in the device's memory unless they are marked.
// Backward gets the same weights' values as forward did, though maybe at another address, and the
// same `input`, unchanged.
typedef struct module_pass {
  module_mode mode;
  module_batch batch;
  int slot;  // below the module's number of slots; a training pass holds it until its backward
  // With recomputation, the first forward need keep nothing. The repeat comes just before backward,
  // draws the same random numbers, and leaves the module's state alone; its output is dropped.
  bool will_repeat, is_repeat;

  // For each component that the stage uses, in the partition's order, or for each of the task's in
  // the task's order: all its tensors end to end.
  const void *weights[MODULE_MAX_COMPONENTS];
  int64_t weights_id[MODULE_MAX_COMPONENTS];  // equal ids, in one module's life, have equal values
  // For a module that copies weights to a device, where it is to hold `weight_sets` of them (0 if
  // the caller cannot tell): some that a later pass will get, or NULL. They last as long as this
  // one.
  const void *next_weights[MODULE_MAX_COMPONENTS];
  int64_t next_weights_id[MODULE_MAX_COMPONENTS];
  int weight_sets;
  float *gradients[MODULE_MAX_COMPONENTS];  // backward adds to them
  module_summing summing;
  // With `reports_gradients`: a flag for each tensor, in host memory, which backward raises for
  // those that it has added to. The others sit the step out.
  bool *has_gradient[MODULE_MAX_COMPONENTS];

  int64_t sequences, length;  // native models: at most the stage's tokens in all; 0 for its shape
  const int32_t *tokens;      // native models, first stage: [sequences, length], in host memory
  const int32_t *targets;     // native models, last stage: likewise; negative for no loss
  // Native models, every stage: likewise, and 0 where a packed example begins. NULL for 0, 1, 2,
  // ...
  const int32_t *positions;

  const void *input;  // all stages but the first: what the one before it sent
  size_t input_size;
  void *output;  // all but the last: output_bytes

  float loss_scale;  // the gradients are those of loss_scale * loss
  // Set by the last stage's forward: the loss summed over the real tokens or examples, and their
  // number. A step's gradient is the sum of the one over the sum of the other.
  double loss, count;
  bool defers_loss;  // forward leaves `loss` to the module's `collect_loss`
  double processed;  // likewise: the tokens or examples that speeds count, where batches vary

  const void *d_output;  // backward, all but the last: what the stage after it sent
  size_t d_output_size;
  void *d_input;  // backward, all but the first: input_bytes

  module_outlet outlet;    // with `sizes_vary`, in place of `output` and `d_input`
  module_watcher watcher;  // all zeros for a pass that is complete when it returns
} module_pass;

typedef struct module_bytes {
  void *data;  // in host memory
  size_t size;
} module_bytes;

typedef struct module module;
struct json_t;

// All are called from one thread. Forward and backward return when their results are complete, or
// with a watcher when they are queued: on the compute stream, but gradients for the host's memory
// on the outgoing one.
typedef struct module_table {
  bool (*forward)(module *self, module_pass *pass, status *error);
  bool (*backward)(module *self, const module_pass *pass, status *error);
  void (*destroy)(module *self);

  // NULL, or all three: state that training forwards change, such as batch statistics.
  // Saving gives up to MODULE_MAX_STATE_BYTES, for free(). Restoring gets what every stage saved,
  // maybe with other cuts, and takes its own from that. Averaging gets what each replica of this
  // stage saved, in the same order on all of them.
  bool (*save_state)(module *self, module_bytes *saved, status *error);
  bool (*restore_state)(module *self, const module_bytes *stages, size_t count, status *error);
  bool (*average_state)(module *self, const module_bytes *replicas, size_t count, status *error);

  // May be NULL. On the last stage, after an evaluation's last forward: adds the task's own
  // figures, such as "accuracy", to a JSON object.
  bool (*end_evaluation)(module *self, struct json_t *figures, status *error);

  // May be NULL. On the last stage, between a backward and the slot's next forward: sets a `loss`
  // that was deferred. It does not wait for the rest of that backward.
  bool (*collect_loss)(module *self, module_pass *pass, status *error);
} module_table;

struct module {
  const module_table *table;
  size_t input_bytes, output_bytes;  // 0 at the pipeline's ends, and if sizes vary
  struct device *gpu;                // or NULL; unless it has streams, it only pins and has a peak
  // Or NULL. It holds input, output and their gradients, wherever the weights are.
  struct device *ends_gpu;
  bool sizes_vary;
  bool keeps_d_input;      // no earlier stage has anything to train, so d_input is not sent
  bool reports_gradients;  // otherwise every tensor gets one
};

#endif
