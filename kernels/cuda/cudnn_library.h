// cuDNN's backend API, loaded at run time. The CUDA Toolkit does not bring its header, so this
// declares what is used; a test holds it against that header where there is one.
#ifndef KERNELS_CUDA_CUDNN_LIBRARY_H
#define KERNELS_CUDA_CUDNN_LIBRARY_H

#include <cuda_runtime_api.h>
#include <stdint.h>

#include "services/base/status.h"

// 9.19.0, the oldest that has been tried.
enum { DNN_LEAST_VERSION = 91900 };

// DNN_NAME is cuDNN's CUDNN_NAME.
#define DNN_CONSTANTS(X)                         \
  X(DATA_FLOAT, 0)                               \
  X(DATA_INT32, 4)                               \
  X(DATA_BFLOAT16, 9)                            \
  X(DATA_BOOLEAN, 11)                            \
  X(REDUCE_TENSOR_ADD, 0)                        \
  X(REDUCE_TENSOR_MAX, 3)                        \
  X(POINTWISE_ADD, 0)                            \
  X(POINTWISE_MUL, 1)                            \
  X(POINTWISE_DIV, 6)                            \
  X(POINTWISE_SUB, 9)                            \
  X(POINTWISE_EXP, 13)                           \
  X(POINTWISE_LOG, 15)                           \
  X(POINTWISE_CMP_GE, 303)                       \
  X(POINTWISE_GEN_INDEX, 501)                    \
  X(POINTWISE_BINARY_SELECT, 601)                \
  X(HEUR_MODE_A, 3)                              \
  X(NUMERICAL_NOTE_NONDETERMINISTIC, 4)          \
  X(TYPE_HANDLE, 0)                              \
  X(TYPE_DATA_TYPE, 1)                           \
  X(TYPE_BOOLEAN, 2)                             \
  X(TYPE_INT64, 3)                               \
  X(TYPE_VOID_PTR, 6)                            \
  X(TYPE_HEUR_MODE, 8)                           \
  X(TYPE_NUMERICAL_NOTE, 11)                     \
  X(TYPE_POINTWISE_MODE, 14)                     \
  X(TYPE_BACKEND_DESCRIPTOR, 15)                 \
  X(TYPE_REDUCTION_OPERATOR_TYPE, 18)            \
  X(BACKEND_POINTWISE_DESCRIPTOR, 0)             \
  X(BACKEND_ENGINE_DESCRIPTOR, 2)                \
  X(BACKEND_ENGINECFG_DESCRIPTOR, 3)             \
  X(BACKEND_ENGINEHEUR_DESCRIPTOR, 4)            \
  X(BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5)        \
  X(BACKEND_OPERATION_POINTWISE_DESCRIPTOR, 13)  \
  X(BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15)       \
  X(BACKEND_VARIANT_PACK_DESCRIPTOR, 16)         \
  X(BACKEND_TENSOR_DESCRIPTOR, 17)               \
  X(BACKEND_MATMUL_DESCRIPTOR, 18)               \
  X(BACKEND_OPERATION_MATMUL_DESCRIPTOR, 19)     \
  X(BACKEND_REDUCTION_DESCRIPTOR, 21)            \
  X(BACKEND_OPERATION_REDUCTION_DESCRIPTOR, 22)  \
  X(BACKEND_OPERATION_RESHAPE_DESCRIPTOR, 31)    \
  X(ATTR_POINTWISE_MODE, 0)                      \
  X(ATTR_POINTWISE_MATH_PREC, 1)                 \
  X(ATTR_POINTWISE_AXIS, 9)                      \
  X(ATTR_ENGINEHEUR_MODE, 200)                   \
  X(ATTR_ENGINEHEUR_OPERATION_GRAPH, 201)        \
  X(ATTR_ENGINEHEUR_RESULTS, 202)                \
  X(ATTR_ENGINEHEUR_DEVICEPROP, 204)             \
  X(ATTR_ENGINECFG_ENGINE, 300)                  \
  X(ATTR_EXECUTION_PLAN_HANDLE, 400)             \
  X(ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401)      \
  X(ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402)     \
  X(ATTR_EXECUTION_PLAN_DEVICEPROP, 407)         \
  X(ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, 750) \
  X(ATTR_OPERATION_POINTWISE_XDESC, 751)         \
  X(ATTR_OPERATION_POINTWISE_BDESC, 752)         \
  X(ATTR_OPERATION_POINTWISE_YDESC, 753)         \
  X(ATTR_OPERATION_POINTWISE_TDESC, 758)         \
  X(ATTR_OPERATIONGRAPH_HANDLE, 800)             \
  X(ATTR_OPERATIONGRAPH_OPS, 801)                \
  X(ATTR_TENSOR_BYTE_ALIGNMENT, 900)             \
  X(ATTR_TENSOR_DATA_TYPE, 901)                  \
  X(ATTR_TENSOR_DIMENSIONS, 902)                 \
  X(ATTR_TENSOR_STRIDES, 903)                    \
  X(ATTR_TENSOR_UNIQUE_ID, 906)                  \
  X(ATTR_TENSOR_IS_VIRTUAL, 907)                 \
  X(ATTR_TENSOR_IS_BY_VALUE, 908)                \
  X(ATTR_VARIANT_PACK_UNIQUE_IDS, 1000)          \
  X(ATTR_VARIANT_PACK_DATA_POINTERS, 1001)       \
  X(ATTR_VARIANT_PACK_WORKSPACE, 1003)           \
  X(ATTR_ENGINE_NUMERICAL_NOTE, 1303)            \
  X(ATTR_MATMUL_COMP_TYPE, 1500)                 \
  X(ATTR_OPERATION_MATMUL_ADESC, 1520)           \
  X(ATTR_OPERATION_MATMUL_BDESC, 1521)           \
  X(ATTR_OPERATION_MATMUL_CDESC, 1522)           \
  X(ATTR_OPERATION_MATMUL_DESC, 1523)            \
  X(ATTR_REDUCTION_OPERATOR, 1600)               \
  X(ATTR_REDUCTION_COMP_TYPE, 1601)              \
  X(ATTR_OPERATION_REDUCTION_XDESC, 1610)        \
  X(ATTR_OPERATION_REDUCTION_YDESC, 1611)        \
  X(ATTR_OPERATION_REDUCTION_DESC, 1612)         \
  X(ATTR_OPERATION_RESHAPE_XDESC, 2200)          \
  X(ATTR_OPERATION_RESHAPE_YDESC, 2201)

#define DNN_DEFINE(name, value) DNN_##name = (value),
enum { DNN_CONSTANTS(DNN_DEFINE) };
#undef DNN_DEFINE

typedef struct cudnnContext *cudnn_handle;
typedef void *cudnn_descriptor;

// cudnn->Create is cudnnCreate, and so on. A result of 0 is success.
typedef struct cudnn_library {
  size_t (*GetVersion)(void);
  const char *(*GetErrorString)(int result);
  void (*GetLastErrorString)(char *message, size_t size);
  int (*Create)(cudnn_handle *made);
  int (*Destroy)(cudnn_handle self);
  int (*SetStream)(cudnn_handle self, cudaStream_t stream);
  int (*BackendCreateDescriptor)(int kind, cudnn_descriptor *made);
  int (*BackendDestroyDescriptor)(cudnn_descriptor self);
  int (*BackendSetAttribute)(cudnn_descriptor self, int name, int type, int64_t count,
                             const void *values);
  int (*BackendGetAttribute)(cudnn_descriptor self, int name, int type, int64_t most,
                             int64_t *count, void *values);
  int (*BackendFinalize)(cudnn_descriptor self);
  int (*BackendExecute)(cudnn_handle self, cudnn_descriptor plan, cudnn_descriptor arrays);
} cudnn_library;

// The first answer stands for the life of the process.
const cudnn_library *cudnn_load(status *error);

// The rest is for after that has succeeded. `action` completes "cuDNN failed to ...".
bool cudnn_check(int result, const char *action, status *error);

typedef struct cudnn_attribute {
  int name, type;
  int64_t count;  // 0 leaves it out
  const void *values;
} cudnn_attribute;

// A finalized descriptor, for the caller to destroy.
cudnn_descriptor cudnn_describe(int kind, const cudnn_attribute *attributes, size_t count,
                                status *error);

#endif
