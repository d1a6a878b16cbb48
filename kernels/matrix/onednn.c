#include "kernels/matrix/onednn.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/matrix/scratch.h"
#include "services/base/deferred.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/random.h"

#define DNNL_FUNCTIONS(X)               \
  X(engine_create)                      \
  X(engine_destroy)                     \
  X(get_effective_cpu_isa)              \
  X(matmul_primitive_desc_create)       \
  X(memory_create)                      \
  X(memory_desc_create_with_strides)    \
  X(memory_desc_destroy)                \
  X(memory_desc_get_size)               \
  X(memory_destroy)                     \
  X(memory_set_data_handle)             \
  X(post_ops_append_eltwise)            \
  X(post_ops_append_sum)                \
  X(post_ops_create)                    \
  X(post_ops_destroy)                   \
  X(primitive_attr_create)              \
  X(primitive_attr_destroy)             \
  X(primitive_attr_set_deterministic)   \
  X(primitive_attr_set_post_ops)        \
  X(primitive_attr_set_scratchpad_mode) \
  X(primitive_create)                   \
  X(primitive_desc_destroy)             \
  X(primitive_desc_query_md)            \
  X(primitive_destroy)                  \
  X(primitive_execute)                  \
  X(status2str)                         \
  X(stream_create)                      \
  X(stream_destroy)                     \
  X(stream_wait)
#define POINTER(name) __typeof__(dnnl_##name) *(name);
#define ENTRY(name) {"dnnl_" #name, (void **)&dnnl.name},

static struct {
  DNNL_FUNCTIONS(POINTER)
} dnnl;
static const deferred_function functions[] = {DNNL_FUNCTIONS(ENTRY){NULL}};
static deferred_library library = {"dnnl", DNNL_VERSION_MAJOR, functions};

enum { LEFT, RIGHT, OUTPUT, BIAS, OPERANDS, SCRATCHPAD = OPERANDS, ARGUMENTS };

// Attention needs five shapes for each size of piece.
enum { PLAN_SLOTS = 2048, MAX_PLANS = PLAN_SLOTS / 2 };

// All that a primitive depends on. It has no padding, so that it can be compared as bytes.
typedef struct signature {
  struct operand {
    int64_t sizes[2], strides[2];
    int64_t type;  // dnnl_data_type_undef for one that is absent
  } operands[OPERANDS];
  int32_t accumulates;
  uint32_t scale_bits;
} signature;

typedef union float_bits {
  float value;
  uint32_t bits;
} float_bits;

typedef struct plan {
  signature signature;
  dnnl_primitive_t primitive;
  dnnl_memory_t memories[ARGUMENTS];
  size_t scratchpad_bytes;
} plan;

struct onednn {
  dnnl_engine_t engine;
  dnnl_stream_t stream;
  buffer *scratchpad;
  plan *plans[PLAN_SLOTS];  // a hash table with linear probing
  int plan_count;
};

static bool check(dnnl_status_t result, status *error) {
  if (result == dnnl_success) return true;
  return status_fail(error, result == dnnl_out_of_memory ? STATUS_EXHAUSTED : STATUS_INTERNAL,
                     "oneDNN failed: %s", dnnl.status2str(result));
}

bool onednn_has_bf16(void) {
  // To answer no would give other bits than this processor's.
  status error;
  if (!deferred_load(&library, &error)) {
    log_at(LOG_ERROR, "%s", error.message);
    abort();
  }
  // Each value holds the bits of the instruction sets that it includes.
  unsigned wanted = dnnl_cpu_isa_avx512_core_bf16;
  return ((unsigned)dnnl.get_effective_cpu_isa() & wanted) == wanted;
}

static struct operand describe_operand(matrix view, int64_t rows, int64_t columns) {
  if (!view.data) return (struct operand){.type = dnnl_data_type_undef};
  return (struct operand){.sizes = {rows, columns},
                          .strides = {view.row_stride, view.column_stride},
                          .type = view.type == DTYPE_BF16 ? dnnl_bf16 : dnnl_f32};
}

static signature describe(const product *work) {
  matrix bias = matrix_of(work->bias.data, work->bias.type, work->columns);
  return (signature){
      .operands = {[LEFT] = describe_operand(work->left, work->rows, work->depth),
                   [RIGHT] = describe_operand(work->right, work->depth, work->columns),
                   [OUTPUT] = describe_operand(work->output, work->rows, work->columns),
                   [BIAS] = describe_operand(bias, 1, work->columns)},
      .accumulates = work->addend.data != NULL,
      .scale_bits = (float_bits){.value = work->scale}.bits};
}

static void destroy_plan(plan *doomed) {
  if (!doomed) return;
  for (int i = 0; i < ARGUMENTS; i++) dnnl.memory_destroy(doomed->memories[i]);
  dnnl.primitive_destroy(doomed->primitive);
  free(doomed);
}

static void forget_plans(onednn *self) {
  for (int slot = 0; slot < PLAN_SLOTS; slot++) {
    destroy_plan(self->plans[slot]);
    self->plans[slot] = NULL;
  }
  self->plan_count = 0;
}

static bool set_attributes(dnnl_primitive_attr_t attributes, const signature *wanted,
                           status *error) {
  float scale = (float_bits){.bits = wanted->scale_bits}.value;
  dnnl_post_ops_t after = NULL;
  bool ok =
      check(dnnl.post_ops_create(&after), error) &&
      (scale == 0 ||
       check(dnnl.post_ops_append_eltwise(after, dnnl_eltwise_linear, scale, 0), error)) &&
      (!wanted->accumulates ||
       check(dnnl.post_ops_append_sum(after, 1, 0, dnnl_data_type_undef), error)) &&
      check(dnnl.primitive_attr_set_post_ops(attributes, after), error) &&
      check(dnnl.primitive_attr_set_deterministic(attributes, 1), error) &&
      check(dnnl.primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user), error);
  dnnl.post_ops_destroy(after);
  return ok;
}

static bool create_memory(const onednn *self, const_dnnl_memory_desc_t layout,
                          dnnl_memory_t *memory, status *error) {
  return check(dnnl.memory_create(memory, layout, self->engine, DNNL_MEMORY_NONE), error);
}

static bool create_primitive(const onednn *self, plan *made, const dnnl_memory_desc_t *layouts,
                             status *error) {
  dnnl_primitive_attr_t attributes = NULL;
  dnnl_primitive_desc_t choice = NULL;
  bool ok =
      check(dnnl.primitive_attr_create(&attributes), error) &&
      set_attributes(attributes, &made->signature, error) &&
      check(dnnl.matmul_primitive_desc_create(&choice, self->engine, layouts[LEFT], layouts[RIGHT],
                                              layouts[BIAS], layouts[OUTPUT], attributes),
            error) &&
      check(dnnl.primitive_create(&made->primitive, choice), error);
  if (ok) {
    const_dnnl_memory_desc_t pad =
        dnnl.primitive_desc_query_md(choice, dnnl_query_scratchpad_md, 0);
    made->scratchpad_bytes = dnnl.memory_desc_get_size(pad);
    ok = !made->scratchpad_bytes || create_memory(self, pad, &made->memories[SCRATCHPAD], error);
  }
  dnnl.primitive_desc_destroy(choice);
  dnnl.primitive_attr_destroy(attributes);
  return ok;
}

static plan *create_plan(const onednn *self, const signature *wanted, status *error) {
  plan *made = memory_new(plan, 1);
  made->signature = *wanted;
  dnnl_memory_desc_t layouts[OPERANDS] = {0};
  bool ok = true;
  for (int i = 0; ok && i < OPERANDS; i++) {
    const struct operand *operand = &wanted->operands[i];
    if (operand->type == dnnl_data_type_undef) continue;
    dnnl_dims_t sizes = {operand->sizes[0], operand->sizes[1]};
    dnnl_dims_t strides = {operand->strides[0], operand->strides[1]};
    ok = check(dnnl.memory_desc_create_with_strides(&layouts[i], 2, sizes,
                                                    (dnnl_data_type_t)operand->type, strides),
               error) &&
         create_memory(self, layouts[i], &made->memories[i], error);
  }
  ok = ok && create_primitive(self, made, layouts, error);
  for (int i = 0; i < OPERANDS; i++) dnnl.memory_desc_destroy(layouts[i]);
  if (ok) return made;
  destroy_plan(made);
  return NULL;
}

static plan *find_plan(onednn *self, const product *work, status *error) {
  if (self->plan_count == MAX_PLANS) forget_plans(self);
  signature wanted = describe(work);
  uint64_t hash = random_bits(random_bits(work->rows, work->columns), work->depth);
  for (uint64_t slot = hash % PLAN_SLOTS;; slot = (slot + 1) % PLAN_SLOTS) {
    plan *found = self->plans[slot];
    if (!found) {
      self->plans[slot] = create_plan(self, &wanted, error);
      self->plan_count += self->plans[slot] != NULL;
      return self->plans[slot];
    }
    if (!memcmp(&found->signature, &wanted, sizeof wanted)) return found;
  }
}

// oneDNN adds to what the output holds.
static void start_from_addend(const product *work) {
  if (!work->addend.data || work->addend.data == work->output.data) return;
  for (int64_t row = 0; row < work->rows; row++) {
    memcpy(matrix_from(work->output, row, 0).data, matrix_from(work->addend, row, 0).data,
           (size_t)work->columns * dtype_size(work->output.type));
  }
}

static bool execute(onednn *self, const product *work, status *error) {
  static const int roles[ARGUMENTS] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS,
                                       DNNL_ARG_SCRATCHPAD};
  plan *chosen = find_plan(self, work, error);
  if (!chosen)
    return status_wrap(error, "a product of [%ld, %ld] and [%ld, %ld]", work->rows, work->depth,
                       work->depth, work->columns);
  void *arrays[ARGUMENTS] = {work->left.data, work->right.data, work->output.data, work->bias.data,
                             scratch_reserve(&self->scratchpad, chosen->scratchpad_bytes, error)};
  if (!arrays[SCRATCHPAD]) return false;
  dnnl_exec_arg_t arguments[ARGUMENTS];
  int count = 0;
  for (int i = 0; i < ARGUMENTS; i++) {
    if (!chosen->memories[i]) continue;
    if (!check(dnnl.memory_set_data_handle(chosen->memories[i], arrays[i]), error)) return false;
    arguments[count++] = (dnnl_exec_arg_t){roles[i], chosen->memories[i]};
  }
  start_from_addend(work);
  return check(dnnl.primitive_execute(chosen->primitive, self->stream, count, arguments), error) &&
         check(dnnl.stream_wait(self->stream), error);
}

bool onednn_multiply(onednn *self, const product *work, status *error) {
  int threads = omp_get_max_threads();
  omp_set_num_threads(1);  // the setting is this thread's own
  bool ok = execute(self, work, error);
  omp_set_num_threads(threads);
  return ok;
}

onednn *onednn_create(status *error) {
  if (!deferred_load(&library, error)) return NULL;
  onednn *self = memory_new(onednn, 1);
  if (check(dnnl.engine_create(&self->engine, dnnl_cpu, 0), error) &&
      check(dnnl.stream_create(&self->stream, self->engine, dnnl_stream_in_order), error)) {
    return self;
  }
  onednn_destroy(self);
  return NULL;
}

void onednn_destroy(onednn *self) {
  if (!self) return;
  forget_plans(self);
  buffer_release(self->scratchpad);
  if (self->stream) dnnl.stream_destroy(self->stream);
  if (self->engine) dnnl.engine_destroy(self->engine);
  free(self);
}
