#include "kernels/update/product.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <pthread.h>
#include <stdlib.h>

#include "kernels/update/denormals.h"
#include "kernels/update/loops.h"
#include "services/base/log.h"
#include "services/base/memory.h"

enum {
  SIDE = 256,         // of a tile of the result
  PITCH = SIDE + 16,  // between its rows; at a power of two, a column would crowd few cache sets
};

static pthread_once_t started = PTHREAD_ONCE_INIT;
static dnnl_engine_t engine;
static dtype storage;

// oneDNN can fail here only for want of a tile's memory, which is a small allocation.
static void require(dnnl_status_t outcome) {
  if (outcome == dnnl_success) return;
  log_at(LOG_ERROR, "oneDNN cannot multiply matrices: %s", dnnl_status2str(outcome));
  abort();
}

static void start(void) {
  require(dnnl_engine_create(&engine, dnnl_cpu, 0));
  unsigned needed = dnnl_cpu_isa_avx512_core_bf16;
  storage = (dnnl_get_effective_cpu_isa() & needed) == needed ? DTYPE_BF16 : DTYPE_FP32;
}

dtype product_storage(void) {
  pthread_once(&started, start);
  return storage;
}

void product_round(float *values, int64_t count) {
  uint16_t narrow[SIDE];
  for (int64_t done = 0; done < count; done += SIDE) {
    int64_t run = MINIMUM(SIDE, count - done);
    loops_current()->cast(narrow, DTYPE_BF16, values + done, DTYPE_FP32, run, false);
    loops_current()->cast(values + done, DTYPE_FP32, narrow, DTYPE_BF16, run, false);
  }
}

void product_store(void *elements, int64_t index, float *values, int64_t count) {
  dtype type = product_storage();
  if (type == DTYPE_FP32) product_round(values, count);
  loops_current()->cast(element_at(elements, type, index), type, values, DTYPE_FP32, count, false);
}

typedef struct window {
  int64_t top, left, rows, columns;
} window;

typedef struct operand {
  dnnl_memory_desc_t description;
  dnnl_memory_t memory;
} operand;

static operand open_operand(matrix x, dtype type, window part) {
  dnnl_dims_t sizes = {part.rows, part.columns};
  dnnl_dims_t strides = {x.transposed ? 1 : x.columns, x.transposed ? x.rows : 1};
  void *corner = element_at(x.data, type, part.top * strides[0] + part.left * strides[1]);
  operand self;
  require(dnnl_memory_desc_create_with_strides(&self.description, 2, sizes,
                                               type == DTYPE_BF16 ? dnnl_bf16 : dnnl_f32, strides));
  require(dnnl_memory_create(&self.memory, self.description, engine, corner));
  return self;
}

static void execute(const operand operands[3]) {
  dnnl_primitive_desc_t description;
  dnnl_primitive_t primitive;
  dnnl_stream_t stream;
  require(dnnl_matmul_primitive_desc_create(&description, engine, operands[0].description,
                                            operands[1].description, NULL, operands[2].description,
                                            NULL));
  require(dnnl_primitive_create(&primitive, description));
  require(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
  dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, operands[0].memory},
                                 {DNNL_ARG_WEIGHTS, operands[1].memory},
                                 {DNNL_ARG_DST, operands[2].memory}};
  require(dnnl_primitive_execute(primitive, stream, ARRAY_LENGTH(arguments), arguments));
  require(dnnl_stream_wait(stream));
  dnnl_stream_destroy(stream);
  dnnl_primitive_destroy(primitive);
  dnnl_primitive_desc_destroy(description);
}

// `values` [part.rows, PITCH] gets that part of left·right.
static void multiply(const product *self, window part, float *values) {
  int64_t inner = self->left.columns;
  operand operands[] = {
      open_operand(self->left, storage, (window){part.top, 0, part.rows, inner}),
      open_operand(self->right, storage, (window){0, part.left, inner, part.columns}),
      open_operand((matrix){values, part.rows, PITCH}, DTYPE_FP32,
                   (window){0, 0, part.rows, part.columns}),
  };
  int threads = omp_get_max_threads();
  omp_set_num_threads(1);  // for oneDNN; the setting is this thread's own
  execute(operands);
  omp_set_num_threads(threads);
  for (size_t i = 0; i < ARRAY_LENGTH(operands); i++) {
    dnnl_memory_destroy(operands[i].memory);
    dnnl_memory_desc_destroy(operands[i].description);
  }
}

static void store_tile(const product *self, window part, float *values) {
  float addend[SIDE] = {0};
  for (int64_t row = 0; row < part.rows; row++, values += PITCH) {
    int64_t index = (part.top + row) * self->right.columns + part.left;
    if (self->addend) {
      loops_current()->cast(addend, DTYPE_FP32, element_at(self->addend, storage, index), storage,
                            part.columns, false);
    }
    for (int64_t i = 0; i < part.columns; i++) {
      values[i] = self->scale * values[i] + self->addend_scale * addend[i];
    }
    product_store(self->result, index, values, part.columns);
  }
}

static void store_mirror_image(const product *self, window part, const float *values) {
  float column[SIDE];
  for (int64_t j = 0; j < part.columns; j++) {
    for (int64_t i = 0; i < part.rows; i++) column[i] = values[i * PITCH + j];
    product_store(self->result, (part.left + j) * self->right.columns + part.top, column,
                  part.rows);
  }
}

static int64_t tiles_in(int64_t length) { return (length + SIDE - 1) / SIDE; }

static void run_tile(void *context, int64_t index) {
  const product *self = context;
  int64_t across = tiles_in(self->right.columns);
  window part = {.top = index / across * SIDE, .left = index % across * SIDE};
  if (self->symmetric && part.top > part.left) return;
  part.rows = MINIMUM(SIDE, self->left.rows - part.top);
  part.columns = MINIMUM(SIDE, self->right.columns - part.left);
  unsigned mode = denormals_flush();
  float *values = memory_new(float, PITCH *part.rows);
  multiply(self, part, values);
  store_tile(self, part, values);
  if (self->symmetric && part.top < part.left) store_mirror_image(self, part, values);
  free(values);
  denormals_restore(mode);
}

void product_run(pool *threads, const product *self) {
  pthread_once(&started, start);
  pool_run(threads, tiles_in(self->left.rows) * tiles_in(self->right.columns), run_tile,
           (void *)self);
}
