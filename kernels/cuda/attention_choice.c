#include "kernels/cuda/attention_choice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/attention_check.h"
#include "kernels/cuda/cuda.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/units.h"

// Shorter sequences fill no tile of cuDNN's, and do not repay its compiling.
enum { LEAST_LENGTH = 64 };

typedef struct choice {
  attention_pass pass;
  attention_args shape;
  int64_t piece;  // sequences that cuDNN takes at a time
  bool uses_cudnn;
  cudnn_graph graph;
} choice;

struct attention_choices {
  const cudnn_library *cudnn;  // NULL if it did not start
  cudnn_handle handle;
  choice *items;
  size_t count;
};

static bool suits_cudnn(const gpu *self, const attention_args *args) {
  bool is_causal = !args->positions && (!args->window || args->window >= args->length);
  return self->uses_cudnn && self->base.precision == DTYPE_BF16 && is_causal && !args->cache &&
         args->sequences > 0 && args->length >= LEAST_LENGTH &&
         args->head_width * sizeof(uint16_t) % DNN_ALIGNMENT == 0;
}

static bool is_aligned(const attention_args *args) {
  uintptr_t all = (uintptr_t)args->qkv | (uintptr_t)args->output | (uintptr_t)args->log_sum_exp |
                  (uintptr_t)args->d_output | (uintptr_t)args->d_qkv;
  return all % DNN_ALIGNMENT == 0;
}

static attention_args shape_of(const attention_args *args, int64_t sequences) {
  return (attention_args){sequences, args->length, args->heads, args->head_width,
                          attention_key_heads(args)};
}

static choice *find(const gpu *self, attention_pass pass, const attention_args *args) {
  for (size_t i = 0; self->attention && i < self->attention->count; i++) {
    choice *each = &self->attention->items[i];
    const attention_args *known = &each->shape;
    if (each->pass == pass && known->sequences == args->sequences &&
        known->length == args->length && known->heads == args->heads &&
        known->head_width == args->head_width && known->key_heads == attention_key_heads(args)) {
      return each;
    }
  }
  return NULL;
}

static void tell(const gpu *self, const choice *made, const status *why) {
  log_line("GPU %d does attention's %s for %" PRId64 " x %" PRId64 " unpacked tokens with %s%s",
           self->ordinal, made->pass == PASS_FORWARD ? "forward" : "backward",
           made->shape.sequences, made->shape.length, why ? "its own kernel: " : "cuDNN",
           why ? why->message : "");
}

static bool start_cudnn(gpu *self) {
  if (self->attention) return self->attention->cudnn != NULL;
  self->attention = memory_new(struct attention_choices, 1);
  status why;
  const cudnn_library *cudnn = cudnn_load(&why);
  if (cudnn && cudnn_check(cudnn->Create(&self->attention->handle), "start", &why)) {
    self->attention->cudnn = cudnn;
    return true;
  }
  log_line("GPU %d does attention with its own kernel: %s", self->ordinal, why.message);
  return false;
}

static bool use_stream(const gpu *self, status *why) {
  const struct attention_choices *all = self->attention;
  return cudnn_check(all->cudnn->SetStream(all->handle, self->stream), "take a stream", why);
}

static size_t scratch_bytes(const choice *made) {
  attention_args piece = shape_of(&made->shape, made->piece);
  return cudnn_attention_scratch_bytes(&made->graph, &piece);
}

// Equal pieces, so that one plan serves them all. 0 if even one sequence would need too much.
static int64_t smaller_piece(const choice *made) {
  int64_t most = made->piece * CUDA_ATTENTION_BYTES / (int64_t)scratch_bytes(made);
  while (most > 0 && made->shape.sequences % most != 0) most--;
  return most;
}

static bool plan(const gpu *self, choice *made, status *why) {
  cudnn_target target = {self->attention->handle};
  for (made->piece = made->shape.sequences;;) {
    attention_args piece = shape_of(&made->shape, made->piece);
    if (!cudnn_attention_plan(&made->graph, made->pass, &piece, target, why)) return false;
    if (scratch_bytes(made) <= CUDA_ATTENTION_BYTES) return true;
    int64_t fewer = smaller_piece(made);
    if (fewer == 0) {
      return status_fail(why, STATUS_EXHAUSTED, "cuDNN would take %s for each sequence",
                         units_bytes((double)scratch_bytes(made) / (double)made->piece).text);
    }
    made->piece = fewer;
    cudnn_graph_clear(&made->graph);
  }
}

static bool check(gpu *self, const choice *made, status *why) {
  attention_args piece = shape_of(&made->shape, made->piece);
  self->rehearsing = false;
  bool passed =
      attention_check(self, made->pass, &made->graph, self->attention->handle, &piece, why);
  self->rehearsing = true;
  return passed;
}

static void choose(gpu *self, attention_pass pass, const attention_args *args) {
  if (find(self, pass, args) || !self->base.table->finish(&self->base, &(status){0})) return;
  if (!start_cudnn(self)) return;
  choice made = {pass, shape_of(args, args->sequences)};
  status why;
  made.uses_cudnn = use_stream(self, &why) && plan(self, &made, &why) && check(self, &made, &why);
  if (gpu_failed(self)) {
    status_add_context(&self->failure, "while trying cuDNN, which WEIGHPOINT_CUDNN=0 turns off");
  } else {
    tell(self, &made, made.uses_cudnn ? NULL : &why);
  }
  if (made.uses_cudnn) gpu_scratch(self, SCRATCH_OUTPUT, scratch_bytes(&made));
  memory_append(self->attention->items, self->attention->count) = made;
}

static bool run_pieces(gpu *self, const choice *made, const attention_args *args, status *why) {
  void *scratch = gpu_scratch(self, SCRATCH_OUTPUT, scratch_bytes(made));
  bool ran = use_stream(self, why);
  for (int64_t first = 0; ran && first < args->sequences; first += made->piece) {
    ran = cudnn_attention_run(&made->graph, self->attention->handle, args, first, scratch, why);
  }
  return ran;
}

// False if the own kernel is to do it. That rehearses too, so it can take over at any time.
static bool try_cudnn(gpu *self, attention_pass pass, const attention_args *args) {
  if (gpu_failed(self) || !suits_cudnn(self, args)) return false;
  if (self->rehearsing) {
    choose(self, pass, args);
    return false;
  }
  choice *made = find(self, pass, args);
  if (!made || !made->uses_cudnn || !is_aligned(args)) return false;
  status why;
  if (run_pieces(self, made, args, &why)) return true;
  made->uses_cudnn = false;
  tell(self, made, &why);
  return false;
}

void attention_choice_forward(device *base, const attention_args *args) {
  if (!try_cudnn(gpu_enter(base), PASS_FORWARD, args)) cuda_attention_forward(base, args);
}

void attention_choice_backward(device *base, const attention_args *args) {
  if (!try_cudnn(gpu_enter(base), PASS_BACKWARD, args)) cuda_attention_backward(base, args);
}

void attention_choice_destroy(struct attention_choices *self) {
  if (!self) return;
  for (size_t i = 0; i < self->count; i++) cudnn_graph_clear(&self->items[i].graph);
  if (self->cudnn) self->cudnn->Destroy(self->handle);
  free(self->items);
  free(self);
}
