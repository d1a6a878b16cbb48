// The part of cuDNN that kernels/cuda/cudnn_library.h lists. A plan does its graph's operations one
// by one, as their tensors' sizes and strides say, and knows nothing of attention.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/cudnn_graph.h"
#include "tests/kernels/cuda/emulator/emulator.h"

enum { MAX_ATTRIBUTES = 8, MAX_VALUES = 32, MAX_TENSORS = 256, NOT_SUPPORTED = 3000 };

// Values of fewer than 8 bytes are single, so each reads as an int64_t.
typedef struct descriptor {
  int kind, count;
  int names[MAX_ATTRIBUTES];
  int64_t counts[MAX_ATTRIBUTES], values[MAX_ATTRIBUTES][MAX_VALUES];
} descriptor;

struct cudnnContext {
  cudaStream_t stream;
};

typedef struct tensor {
  const int64_t *sizes, *strides;
  int64_t type;
  char *data;
} tensor;

// By the tensors' numbers. The host's scalars are read at the call.
typedef struct execution {
  const descriptor *graph;
  void *addresses[MAX_TENSORS];
  float scalars[DNN_MAX_ARRAYS + 1];
  void *workspace;
  int64_t workspace_bytes;
} execution;

static bool has_fault(const char *name) {
  const char *fault = getenv("WEIGHPOINT_EMULATOR_CUDNN");
  return fault && strcmp(fault, name) == 0;
}

static int find(const descriptor *self, int name) {
  int index = self->count - 1;
  while (index >= 0 && self->names[index] != name) index--;
  return index;
}

static const int64_t *values(const descriptor *self, int name) {
  static const int64_t ABSENT[MAX_VALUES];
  int index = find(self, name);
  return index < 0 ? ABSENT : self->values[index];
}

static int64_t count_of(const descriptor *self, int name) {
  int index = find(self, name);
  return index < 0 ? 0 : self->counts[index];
}

static descriptor *part_at(const descriptor *self, int name, int64_t index) {
  return ((descriptor *const *)values(self, name))[index];
}

#define NUMBER(self, name) (*values(self, DNN_ATTR_##name))
#define PART(self, name) part_at(self, DNN_ATTR_##name, 0)
#define COUNT(self, name) count_of(self, DNN_ATTR_##name)

// An axis of size 1 is broadcast, and one that is shorter than `extent` is shared by neighbours.
static int64_t offset(const tensor *self, const int64_t *at, const int64_t *extent) {
  int64_t sum = 0;
  for (int axis = 0; axis < DNN_AXES; axis++)
    sum += at[axis] * self->sizes[axis] / extent[axis] * self->strides[axis];
  return sum;
}

static float get(const tensor *self, int64_t index) {
  if (self->type != DNN_DATA_BFLOAT16) return ((float *)self->data)[index];
  uint32_t bits = (uint32_t)((uint16_t *)self->data)[index] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static void set(const tensor *self, int64_t index, float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  if (self->type == DNN_DATA_BFLOAT16) {
    ((uint16_t *)self->data)[index] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  } else {
    ((float *)self->data)[index] = value;
  }
}

static tensor locate(execution *run, const descriptor *described) {
  tensor made = {values(described, DNN_ATTR_TENSOR_DIMENSIONS),
                 values(described, DNN_ATTR_TENSOR_STRIDES), NUMBER(described, TENSOR_DATA_TYPE)};
  int64_t number = NUMBER(described, TENSOR_UNIQUE_ID), count = 1;
  for (int axis = 0; axis < DNN_AXES; axis++) count += (made.sizes[axis] - 1) * made.strides[axis];
  size_t bytes = (size_t)count * (made.type == DNN_DATA_BFLOAT16 ? 2 : 4);
  void **address = &run->addresses[number];
  if (NUMBER(described, TENSOR_IS_BY_VALUE)) {
    *address = &run->scalars[number];
  } else if (!NUMBER(described, TENSOR_IS_VIRTUAL)) {
    emulator_require(emulator_is_on_gpu(*address, bytes), "a tensor is not in the GPU's memory");
    emulator_require((uintptr_t)*address % NUMBER(described, TENSOR_BYTE_ALIGNMENT) == 0,
                     "a tensor is not aligned");
  } else if (!*address) {
    *address = calloc(bytes, 1);
  }
  made.data = *address;
  return made;
}

static bool step(int64_t *at, const int64_t *extent) {
  for (int axis = DNN_AXES - 1; axis >= 0; axis--) {
    if (++at[axis] < extent[axis]) return true;
    at[axis] = 0;
  }
  return false;
}

static float formula(int64_t mode, float first, float second, float condition) {
  switch (mode) {
    case DNN_POINTWISE_ADD:
      return first + second;
    case DNN_POINTWISE_SUB:
      return first - second;
    case DNN_POINTWISE_MUL:
      return first * second;
    case DNN_POINTWISE_DIV:
      return first / second;
    case DNN_POINTWISE_EXP:
      return expf(first);
    case DNN_POINTWISE_LOG:
      return logf(first);
    case DNN_POINTWISE_CMP_GE:
      return (float)(first >= second);
    default:
      return condition != 0 ? first : second;
  }
}

static void apply(execution *run, const descriptor *operation) {
  const descriptor *how = PART(operation, OPERATION_POINTWISE_PW_DESCRIPTOR);
  tensor to = locate(run, PART(operation, OPERATION_POINTWISE_YDESC));
  const descriptor *given[] = {PART(operation, OPERATION_POINTWISE_XDESC),
                               PART(operation, OPERATION_POINTWISE_BDESC),
                               PART(operation, OPERATION_POINTWISE_TDESC)};
  tensor from[3] = {0};
  for (int i = 0; i < 3 && given[i]; i++) from[i] = locate(run, given[i]);
  int64_t mode = NUMBER(how, POINTWISE_MODE), axis = NUMBER(how, POINTWISE_AXIS);
  int64_t at[DNN_AXES] = {0};
  do {
    float x[3] = {0};
    for (int i = 0; i < 3 && from[i].data; i++)
      x[i] = get(&from[i], offset(&from[i], at, to.sizes));
    set(&to, offset(&to, at, to.sizes),
        mode == DNN_POINTWISE_GEN_INDEX ? (float)at[(uint64_t)axis % DNN_AXES]
                                        : formula(mode, x[0], x[1], x[2]));
  } while (step(at, to.sizes));
}

static void multiply(execution *run, const descriptor *operation) {
  tensor left = locate(run, PART(operation, OPERATION_MATMUL_ADESC));
  tensor right = locate(run, PART(operation, OPERATION_MATMUL_BDESC));
  tensor to = locate(run, PART(operation, OPERATION_MATMUL_CDESC));
  int64_t at[DNN_AXES] = {0};
  do {
    int64_t row = offset(&left, (int64_t[]){at[0], at[1], at[2], 0}, to.sizes);
    int64_t column = offset(&right, (int64_t[]){at[0], at[1], 0, at[3]}, to.sizes);
    float sum = 0;
    for (int64_t i = 0; i < left.sizes[3]; i++)
      sum += get(&left, row + i * left.strides[3]) * get(&right, column + i * right.strides[2]);
    set(&to, offset(&to, at, to.sizes), sum);
  } while (step(at, to.sizes));
}

static void reduce(execution *run, const descriptor *operation) {
  bool adds = NUMBER(PART(operation, OPERATION_REDUCTION_DESC), REDUCTION_OPERATOR) ==
              DNN_REDUCE_TENSOR_ADD;
  tensor from = locate(run, PART(operation, OPERATION_REDUCTION_XDESC));
  tensor to = locate(run, PART(operation, OPERATION_REDUCTION_YDESC));
  int64_t at[DNN_AXES] = {0};
  do set(&to, offset(&to, at, to.sizes), adds ? 0 : -INFINITY);
  while (step(at, to.sizes));
  do {
    int64_t index = offset(&to, at, from.sizes);
    float value = get(&from, offset(&from, at, from.sizes)), before = get(&to, index);
    set(&to, index, adds ? before + value : fmaxf(before, value));
  } while (step(at, from.sizes));
}

// The elements keep their places in memory, under other sizes and strides.
static void reshape(execution *run, const descriptor *operation) {
  tensor from = locate(run, PART(operation, OPERATION_RESHAPE_XDESC));
  tensor to = locate(run, PART(operation, OPERATION_RESHAPE_YDESC));
  int64_t at[DNN_AXES] = {0};
  do set(&to, offset(&to, at, to.sizes), get(&from, offset(&to, at, to.sizes)));
  while (step(at, to.sizes));
}

static const descriptor *last_result(const descriptor *graph) {
  int64_t last = COUNT(graph, OPERATIONGRAPH_OPS) - 1;
  if (last < 0) abort();
  return PART(part_at(graph, DNN_ATTR_OPERATIONGRAPH_OPS, last), OPERATION_MATMUL_CDESC);
}

static void execute(void *data) {
  static int runs;
  execution *run = data;
  emulator_require(emulator_is_on_gpu(run->workspace, (size_t)run->workspace_bytes),
                   "cuDNN's workspace is too small");
  memset(run->workspace, 0xff, (size_t)run->workspace_bytes);
  for (int64_t i = 0; i < COUNT(run->graph, OPERATIONGRAPH_OPS); i++) {
    const descriptor *operation = part_at(run->graph, DNN_ATTR_OPERATIONGRAPH_OPS, i);
    if (operation->kind == DNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) apply(run, operation);
    if (operation->kind == DNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) multiply(run, operation);
    if (operation->kind == DNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) reduce(run, operation);
    if (operation->kind == DNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) reshape(run, operation);
  }
  tensor result = locate(run, last_result(run->graph));
  int64_t place = result.strides[2];
  if (has_fault("wrong")) set(&result, place, get(&result, place) + 1);
  if (has_fault("vary")) ((uint16_t *)result.data)[place] ^= runs++ % 2;
  for (int number = DNN_MAX_ARRAYS + 1; number < MAX_TENSORS; number++) {
    free(run->addresses[number]);
    run->addresses[number] = NULL;
  }
}

// The first of two engines is nondeterministic, and says so.
static int64_t advise(const descriptor *advice, descriptor **choices) {
  for (int i = 0; i < 2; i++) {
    *choices[i] = *advice;
    choices[i]->kind = i == 0 || has_fault("atomics") ? -1 : DNN_BACKEND_ENGINECFG_DESCRIPTOR;
  }
  return has_fault("decline") ? 0 : 2;
}

static const descriptor *graph_of(const descriptor *plan) {
  return PART(PART(plan, EXECUTION_PLAN_ENGINE_CONFIG), ENGINEHEUR_OPERATION_GRAPH);
}

static int64_t workspace_bytes(const descriptor *plan) {
  const char *each = getenv("WEIGHPOINT_EMULATOR_CUDNN_BYTES");
  int64_t sequences = NUMBER(last_result(graph_of(plan)), TENSOR_DIMENSIONS);
  return sequences * (each ? strtoll(each, NULL, 10) : 1000);
}

#pragma GCC visibility push(default)

size_t cudnnGetVersion(void) { return DNN_LEAST_VERSION - has_fault("old"); }

const char *cudnnGetErrorString(int result) { return result ? "not supported" : "success"; }

void cudnnGetLastErrorString(char *message, size_t size) { memset(message, 0, size); }

int cudnnCreate(cudnn_handle *made) {
  if (has_fault("refuse")) return NOT_SUPPORTED;
  *made = calloc(1, sizeof **made);
  return 0;
}

int cudnnDestroy(cudnn_handle self) {
  free(self);
  return 0;
}

int cudnnSetStream(cudnn_handle self, cudaStream_t stream) {
  self->stream = stream;
  return 0;
}

int cudnnBackendCreateDescriptor(int kind, descriptor **made) {
  *made = calloc(1, sizeof **made);
  (*made)->kind = kind;
  return 0;
}

int cudnnBackendDestroyDescriptor(descriptor *self) {
  free(self);
  return 0;
}

int cudnnBackendSetAttribute(descriptor *self, int name, int type, int64_t count,
                             const void *given) {
  bool is_wide = type == DNN_TYPE_INT64 || type == DNN_TYPE_HANDLE || type == DNN_TYPE_VOID_PTR ||
                 type == DNN_TYPE_BACKEND_DESCRIPTOR;
  size_t narrow = type == DNN_TYPE_BOOLEAN ? sizeof(bool) : sizeof(int);
  if (count > MAX_VALUES || self->count >= MAX_ATTRIBUTES) return NOT_SUPPORTED;
  memcpy(self->values[self->count], given, is_wide ? (size_t)count * sizeof(int64_t) : narrow);
  self->counts[self->count] = count;
  self->names[self->count++] = name;
  return 0;
}

int cudnnBackendFinalize(const descriptor *self) {
  if (self->kind != DNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return 0;
  emulator_require(PART(self, EXECUTION_PLAN_ENGINE_CONFIG)->kind > 0, "the engine uses atomics");
  emulator_record("cudnn_plan", 0);
  return 0;
}

int cudnnBackendGetAttribute(const descriptor *self, int name, int type, int64_t most,
                             int64_t *count, void *found) {
  (void)type, (void)most;
  *count = 1;
  if (name == DNN_ATTR_ENGINEHEUR_RESULTS) *count = advise(self, (descriptor **)found);
  if (name == DNN_ATTR_ENGINECFG_ENGINE) **(descriptor **)found = *self;
  if (name == DNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) *(int64_t *)found = workspace_bytes(self);
  if (name == DNN_ATTR_ENGINE_NUMERICAL_NOTE)
    *(int *)found = self->kind < 0 ? DNN_NUMERICAL_NOTE_NONDETERMINISTIC : 0;
  return 0;
}

int cudnnBackendExecute(cudnn_handle self, const descriptor *plan, const descriptor *arrays) {
  if (has_fault("fail")) return NOT_SUPPORTED;
  execution run = {graph_of(plan), .workspace = PART(arrays, VARIANT_PACK_WORKSPACE),
                   .workspace_bytes = workspace_bytes(plan)};
  for (int64_t i = 0; i < COUNT(arrays, VARIANT_PACK_UNIQUE_IDS); i++) {
    int64_t number = values(arrays, DNN_ATTR_VARIANT_PACK_UNIQUE_IDS)[i];
    void *address = part_at(arrays, DNN_ATTR_VARIANT_PACK_DATA_POINTERS, i);
    run.addresses[number] = address;
    if (!emulator_is_on_gpu(address, 1)) run.scalars[number] = *(float *)address;
  }
  emulator_record("cudnn_run", 0);
  emulator_enqueue(self->stream, execute, &run, sizeof run, false);
  return 0;
}
