#include "services/hosted/hosted_module.h"

#include <malloc.h>
#include <stdlib.h>

#include "kernels/cuda/cuda.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/hosted/calls.h"

typedef struct hosted_module {
  module public;
  const wp_workload *host;
  device gpu;  // the host's, as far as the runtime deals with it
} hosted_module;

typedef struct hosted_pass {
  wp_pass public;
  module_outlet outlet;
} hosted_pass;

static const wp_workload *host_of(module *self) { return ((hosted_module *)self)->host; }

static hosted_pass translate(const module *self, const module_pass *pass) {
  return (hosted_pass){.public = {.evaluates = pass->mode == MODULE_EVALUATE,
                                  .will_repeat = pass->will_repeat,
                                  .is_repeat = pass->is_repeat,
                                  .epoch = pass->batch.epoch,
                                  .index = pass->batch.index,
                                  .task = pass->batch.task,
                                  .weights = pass->weights,
                                  .weights_id = pass->weights_id,
                                  .gradients = pass->gradients,
                                  .has_gradient = pass->has_gradient,
                                  .summing = (wp_summing)pass->summing,
                                  .next_weights = pass->next_weights,
                                  .next_weights_id = pass->next_weights_id,
                                  .weight_sets = pass->weight_sets,
                                  .input = {pass->input, pass->input_size},
                                  .d_output = {pass->d_output, pass->d_output_size},
                                  .on_gpu = self->ends_gpu != NULL,
                                  .loss_scale = pass->loss_scale},
                       .outlet = pass->outlet};
}

void *wp_pass_claim(wp_pass *pass, size_t size, wp_call *call) {
  module_outlet *outlet = &((hosted_pass *)pass)->outlet;
  status error = {STATUS_INVALID, "this pass has nothing more to send"};
  void *room = outlet->claim ? outlet->claim(outlet->context, size, &error) : NULL;
  outlet->claim = NULL;
  call_tell(room != NULL, &error, call);
  return room;
}

static bool forward(module *self, module_pass *pass, status *error) {
  const wp_workload *host = host_of(self);
  hosted_pass given = translate(self, pass);
  wp_call call = {0};
  bool ok = host->forward(host->context, &given.public, &call);
  pass->loss = given.public.loss;
  pass->count = given.public.count;
  pass->processed = given.public.examples;
  return call_heed(ok, &call, error);
}

static bool backward(module *self, const module_pass *pass, status *error) {
  const wp_workload *host = host_of(self);
  hosted_pass given = translate(self, pass);
  wp_call call = {0};
  bool ok = host->backward(host->context, &given.public, &call);
  ((hosted_module *)self)->gpu.peak_bytes = given.public.gpu_bytes;
  return call_heed(ok, &call, error);
}

static bool save_state(module *self, module_bytes *saved, status *error) {
  const wp_workload *host = host_of(self);
  wp_bytes state = {0};
  wp_call call = {0};
  if (!call_heed(host->save_state(host->context, &state, &call), &call, error)) return false;
  if (state.size > MODULE_MAX_STATE_BYTES) {
    return status_fail(error, STATUS_EXHAUSTED,
                       "training changes %zu bytes of this stage's buffers, and a commit holds at "
                       "most %d for a stage",
                       state.size, MODULE_MAX_STATE_BYTES);
  }
  *saved = (module_bytes){state.size ? memory_copy(state.data, state.size) : NULL, state.size};
  return true;
}

wp_bytes *hosted_module_states(const module_bytes *states, size_t count) {
  wp_bytes *seen = memory_new(wp_bytes, count);
  for (size_t i = 0; i < count; i++) seen[i] = (wp_bytes){states[i].data, states[i].size};
  return seen;
}

typedef bool state_taker(void *context, const wp_bytes *states, size_t count, wp_call *call);

static bool give_states(module *self, state_taker *take, const module_bytes *states, size_t count,
                        status *error) {
  wp_bytes *seen = hosted_module_states(states, count);
  wp_call call = {0};
  bool ok = take(host_of(self)->context, seen, count, &call);
  free(seen);
  return call_heed(ok, &call, error);
}

static bool restore_state(module *self, const module_bytes *stages, size_t count, status *error) {
  return give_states(self, host_of(self)->restore_state, stages, count, error);
}

static bool average_state(module *self, const module_bytes *replicas, size_t count, status *error) {
  return give_states(self, host_of(self)->average_state, replicas, count, error);
}

static bool end_evaluation(module *self, json_t *figures, status *error) {
  const wp_workload *host = host_of(self);
  wp_bytes text = {0};
  wp_call call = {0};
  if (!call_heed(host->end_evaluation(host->context, &text, &call), &call, error)) return false;
  json_t *own = text.size ? json_loadb(text.data, text.size, 0, NULL) : json_object();
  bool ok = json_object_update(figures, own) == 0;
  json_decref(own);
  return ok || status_fail(error, STATUS_INVALID, "an evaluation's figures must be a JSON object");
}

static void pin(device *gpu, void *memory, size_t size) {
  const wp_workload *host = ((hosted_module *)((char *)gpu - offsetof(hosted_module, gpu)))->host;
  if (host->pin) host->pin(host->context, memory, size, &(wp_call){0});
}

static void unpin(device *gpu, void *memory) { pin(gpu, memory, 0); }

static void destroy(module *self) {
  if (self->ends_gpu) self->ends_gpu->table->destroy(self->ends_gpu);
  free(self);
}

// The host's framework may work with a driver that is too old for this build.
static device *open_port(const wp_workload *host, const workload_stage *stage) {
  if (stage->gpu < 0 || !stage->may_have_routes || !host->takes_gpu_memory) return NULL;
  status why;
  device *port = cuda_open_port(stage->gpu, &why);
  if (!port)
    log_line("stage %d sends its tensors through RAM, because %s", stage->stage, why.message);
  return port;
}

module *hosted_module_open(const wp_workload *host, const workload_stage *stage, status *error) {
  static const module_table table = {.forward = forward,
                                     .backward = backward,
                                     .destroy = destroy,
                                     .save_state = save_state,
                                     .restore_state = restore_state,
                                     .average_state = average_state,
                                     .end_evaluation = end_evaluation};
  wp_stage shape = {.stage = stage->stage,
                    .precision = (wp_dtype)stage->precision,
                    .gpu = stage->gpu,
                    .threads = stage->threads};
  wp_call call = {0};
  if (!call_heed(host->open_stage(host->context, &shape, &call), &call, error)) return NULL;
  malloc_trim(0);  // the host has just let go of the other stages' weights
  hosted_module *self = memory_new(hosted_module, 1);
  self->public = (module){.table = &table, .sizes_vary = true, .reports_gradients = true};
  self->host = host;
  static const device_table pinning = {.pin = pin, .unpin = unpin};
  self->gpu.table = &pinning;
  if (stage->gpu >= 0) self->public.gpu = &self->gpu;
  self->public.ends_gpu = open_port(host, stage);
  return &self->public;
}
