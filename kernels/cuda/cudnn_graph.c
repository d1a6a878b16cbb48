#include "kernels/cuda/cudnn_graph.h"

#include <stdlib.h>

#include "services/base/memory.h"

enum { MAX_ENGINES = 16, MAX_NOTES = 32 };

// Attributes of one value. A descriptor or handle that is NULL is left out.
#define VALUE(name, type, c_type, value)                     \
  {                                                          \
    DNN_ATTR_##name, DNN_TYPE_##type, 1, &(c_type) { value } \
  }
#define PART(name, part) {DNN_ATTR_##name, DNN_TYPE_BACKEND_DESCRIPTOR, (part) != NULL, &(part)}
#define HANDLE(name, handle) {DNN_ATTR_##name, DNN_TYPE_HANDLE, (handle) != NULL, &(handle)}

#define DESCRIBE(self, kind, ...)                                                   \
  describe(self, DNN_BACKEND_##kind##_DESCRIPTOR, (cudnn_attribute[]){__VA_ARGS__}, \
           sizeof((cudnn_attribute[]){__VA_ARGS__}) / sizeof(cudnn_attribute))

static const cudnn_library *library(void) {
  status never;
  return cudnn_load(&never);
}

static bool has_failed(const cudnn_graph *self) { return self->failure.code != STATUS_OK; }

static cudnn_descriptor own(cudnn_graph *self, cudnn_descriptor made) {
  if (made) memory_append(self->owned, self->owned_count) = made;
  return made;
}

static cudnn_descriptor describe(cudnn_graph *self, int kind, const cudnn_attribute *attributes,
                                 size_t count) {
  if (has_failed(self)) return NULL;
  return own(self, cudnn_describe(kind, attributes, count, &self->failure));
}

void cudnn_graph_clear(cudnn_graph *self) {
  while (self->owned_count) library()->BackendDestroyDescriptor(self->owned[--self->owned_count]);
  free((void *)self->owned);
  free((void *)self->operations);
  *self = (cudnn_graph){0};
}

cudnn_layout cudnn_dense(int type, int64_t first, int64_t second, int64_t rows, int64_t columns) {
  return (cudnn_layout){
      type, {first, second, rows, columns}, {second * rows * columns, rows * columns, columns, 1}};
}

cudnn_layout cudnn_transposed(cudnn_layout layout) {
  const int64_t *sizes = layout.sizes, *strides = layout.strides;
  return (cudnn_layout){layout.type,
                        {sizes[0], sizes[1], sizes[3], sizes[2]},
                        {strides[0], strides[1], strides[3], strides[2]}};
}

static cudnn_tensor add_tensor(cudnn_graph *self, int64_t number, cudnn_layout layout,
                               bool is_on_host) {
  bool is_between = number > DNN_MAX_ARRAYS;
  if (!is_between) self->arrays[self->array_count++] = number;
  return (cudnn_tensor){
      layout, DESCRIBE(self, TENSOR, VALUE(TENSOR_DATA_TYPE, DATA_TYPE, int, layout.type),
                       {DNN_ATTR_TENSOR_DIMENSIONS, DNN_TYPE_INT64, DNN_AXES, layout.sizes},
                       {DNN_ATTR_TENSOR_STRIDES, DNN_TYPE_INT64, DNN_AXES, layout.strides},
                       VALUE(TENSOR_UNIQUE_ID, INT64, int64_t, number),
                       VALUE(TENSOR_BYTE_ALIGNMENT, INT64, int64_t, DNN_ALIGNMENT),
                       VALUE(TENSOR_IS_VIRTUAL, BOOLEAN, bool, is_between),
                       VALUE(TENSOR_IS_BY_VALUE, BOOLEAN, bool, is_on_host))};
}

cudnn_tensor cudnn_graph_array(cudnn_graph *self, int64_t number, cudnn_layout layout) {
  return add_tensor(self, number, layout, false);
}

cudnn_tensor cudnn_graph_scalar(cudnn_graph *self, int64_t number) {
  return add_tensor(self, number, cudnn_dense(DNN_DATA_FLOAT, 1, 1, 1, 1), true);
}

cudnn_tensor cudnn_graph_between(cudnn_graph *self, cudnn_layout layout) {
  return add_tensor(self, DNN_MAX_ARRAYS + 1 + (int64_t)self->owned_count, layout, false);
}

static void add_operation(cudnn_graph *self, cudnn_descriptor operation) {
  memory_append(self->operations, self->operation_count) = operation;
}

cudnn_tensor cudnn_graph_apply(cudnn_graph *self, cudnn_pointwise what, cudnn_tensor to) {
  int precision = to.layout.type == DNN_DATA_BOOLEAN ? DNN_DATA_BOOLEAN : DNN_DATA_FLOAT;
  cudnn_descriptor how = DESCRIBE(
      self, POINTWISE, VALUE(POINTWISE_MODE, POINTWISE_MODE, int, what.mode),
      VALUE(POINTWISE_MATH_PREC, DATA_TYPE, int, precision),
      {DNN_ATTR_POINTWISE_AXIS, DNN_TYPE_INT64, what.mode == DNN_POINTWISE_GEN_INDEX, &what.axis});
  add_operation(self,
                DESCRIBE(self, OPERATION_POINTWISE, PART(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
                         PART(OPERATION_POINTWISE_XDESC, what.first.descriptor),
                         PART(OPERATION_POINTWISE_BDESC, what.second.descriptor),
                         PART(OPERATION_POINTWISE_TDESC, what.condition.descriptor),
                         PART(OPERATION_POINTWISE_YDESC, to.descriptor)));
  return to;
}

cudnn_tensor cudnn_graph_multiply(cudnn_graph *self, cudnn_tensor left, cudnn_tensor right,
                                  cudnn_tensor to) {
  cudnn_descriptor how =
      DESCRIBE(self, MATMUL, VALUE(MATMUL_COMP_TYPE, DATA_TYPE, int, DNN_DATA_FLOAT));
  add_operation(self, DESCRIBE(self, OPERATION_MATMUL, PART(OPERATION_MATMUL_DESC, how),
                               PART(OPERATION_MATMUL_ADESC, left.descriptor),
                               PART(OPERATION_MATMUL_BDESC, right.descriptor),
                               PART(OPERATION_MATMUL_CDESC, to.descriptor)));
  return to;
}

cudnn_tensor cudnn_graph_reduce(cudnn_graph *self, int mode, cudnn_tensor from, cudnn_tensor to) {
  cudnn_descriptor how =
      DESCRIBE(self, REDUCTION, VALUE(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, int, mode),
               VALUE(REDUCTION_COMP_TYPE, DATA_TYPE, int, DNN_DATA_FLOAT));
  add_operation(self, DESCRIBE(self, OPERATION_REDUCTION, PART(OPERATION_REDUCTION_DESC, how),
                               PART(OPERATION_REDUCTION_XDESC, from.descriptor),
                               PART(OPERATION_REDUCTION_YDESC, to.descriptor)));
  return to;
}

cudnn_tensor cudnn_graph_transpose(cudnn_graph *self, cudnn_tensor from) {
  cudnn_layout layout = cudnn_transposed(from.layout);
  layout.type = DNN_DATA_BFLOAT16;
  cudnn_tensor to = cudnn_graph_between(self, layout);
  add_operation(self,
                DESCRIBE(self, OPERATION_RESHAPE, PART(OPERATION_RESHAPE_XDESC, from.descriptor),
                         PART(OPERATION_RESHAPE_YDESC, to.descriptor)));
  return to;
}

// Returns how many values there were.
static int64_t get(cudnn_graph *self, cudnn_descriptor from, int name, int type, int64_t most,
                   void *values) {
  int64_t count = 0;
  if (has_failed(self)) return 0;
  int result = library()->BackendGetAttribute(from, name, type, most, &count, values);
  return cudnn_check(result, "describe its plans", &self->failure) ? MINIMUM(count, most) : 0;
}

// cuDNN fills descriptors that the caller has made.
static int64_t get_parts(cudnn_graph *self, cudnn_descriptor from, int name, int kind, int64_t most,
                         cudnn_descriptor *parts) {
  for (int64_t i = 0; i < most && !has_failed(self); i++) {
    cudnn_check(library()->BackendCreateDescriptor(kind, &parts[i]), "plan the work",
                &self->failure);
    own(self, parts[i]);
  }
  return get(self, from, name, DNN_TYPE_BACKEND_DESCRIPTOR, most, (void *)parts);
}

static void require_determinism(cudnn_graph *self, cudnn_descriptor choice) {
  cudnn_descriptor engine = NULL;
  get_parts(self, choice, DNN_ATTR_ENGINECFG_ENGINE, DNN_BACKEND_ENGINE_DESCRIPTOR, 1, &engine);
  int notes[MAX_NOTES];
  int64_t count =
      get(self, engine, DNN_ATTR_ENGINE_NUMERICAL_NOTE, DNN_TYPE_NUMERICAL_NOTE, MAX_NOTES, notes);
  for (int64_t i = 0; i < count; i++) {
    if (notes[i] != DNN_NUMERICAL_NOTE_NONDETERMINISTIC) continue;
    status_set(&self->failure, STATUS_UNSUPPORTED, "cuDNN's engine would not repeat its bits");
  }
}

static bool try_engine(cudnn_graph *self, cudnn_target target, cudnn_descriptor choice) {
  self->failure.code = STATUS_OK;
  require_determinism(self, choice);
  self->plan = DESCRIBE(self, EXECUTION_PLAN, PART(EXECUTION_PLAN_ENGINE_CONFIG, choice),
                        HANDLE(EXECUTION_PLAN_HANDLE, target.handle),
                        PART(EXECUTION_PLAN_DEVICEPROP, target.properties));
  get(self, self->plan, DNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, DNN_TYPE_INT64, 1,
      &self->workspace_bytes);
  return !has_failed(self);
}

bool cudnn_graph_plan(cudnn_graph *self, cudnn_target target, status *error) {
  cudnn_descriptor whole = DESCRIBE(self, OPERATIONGRAPH,
                                    {DNN_ATTR_OPERATIONGRAPH_OPS, DNN_TYPE_BACKEND_DESCRIPTOR,
                                     (int64_t)self->operation_count, (void *)self->operations},
                                    HANDLE(OPERATIONGRAPH_HANDLE, target.handle));
  cudnn_descriptor advice = DESCRIBE(self, ENGINEHEUR, PART(ENGINEHEUR_OPERATION_GRAPH, whole),
                                     VALUE(ENGINEHEUR_MODE, HEUR_MODE, int, DNN_HEUR_MODE_A),
                                     PART(ENGINEHEUR_DEVICEPROP, target.properties));
  cudnn_descriptor choices[MAX_ENGINES] = {0};
  int64_t count = get_parts(self, advice, DNN_ATTR_ENGINEHEUR_RESULTS,
                            DNN_BACKEND_ENGINECFG_DESCRIPTOR, MAX_ENGINES, choices);
  for (int64_t i = 0; i < count; i++) {
    if (try_engine(self, target, choices[i])) return true;
  }
  if (!has_failed(self))
    return status_fail(error, STATUS_UNSUPPORTED, "cuDNN has no engine for it");
  *error = self->failure;
  return false;
}

bool cudnn_graph_run(const cudnn_graph *self, cudnn_handle handle, const void *const *addresses,
                     void *workspace, status *error) {
  const void *used[DNN_MAX_ARRAYS];
  for (int64_t i = 0; i < self->array_count; i++) used[i] = addresses[self->arrays[i]];
  cudnn_attribute attributes[] = {
      {DNN_ATTR_VARIANT_PACK_UNIQUE_IDS, DNN_TYPE_INT64, self->array_count, self->arrays},
      {DNN_ATTR_VARIANT_PACK_DATA_POINTERS, DNN_TYPE_VOID_PTR, self->array_count, (void *)used},
      VALUE(VARIANT_PACK_WORKSPACE, VOID_PTR, void *, workspace)};
  cudnn_descriptor arrays = cudnn_describe(DNN_BACKEND_VARIANT_PACK_DESCRIPTOR, attributes,
                                           ARRAY_LENGTH(attributes), error);
  if (!arrays) return false;
  bool ran = cudnn_check(library()->BackendExecute(handle, self->plan, arrays), "run", error);
  library()->BackendDestroyDescriptor(arrays);
  return ran;
}
