#include "kernels/cuda/update.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/update_ferry.h"
#include "kernels/cuda/update_kernels.h"
#include "kernels/update/blocks.h"
#include "kernels/update/loops.h"
#include "kernels/update/update.h"
#include "services/base/memory.h"

enum { SUMMED_BLOCKS = 1024 };  // by one kernel

// A job with all that it points to, as the kernel reads it.
typedef struct job_sheet {
  elementwise_job job;
  step_rule rule;
  forecast forecasts[UPDATE_MAX_OUTPUTS];
  step_rule rules[UPDATE_MAX_OUTPUTS * UPDATE_MAX_AHEAD];
} job_sheet;

// What the host and the GPU each have a copy of.
typedef struct notes {
  job_sheet sheet;
  double sums[SUMMED_BLOCKS][SUM_LANES];
} notes;

typedef struct updater {
  accelerator base;
  gpu *card;
  pthread_mutex_t lock;  // for the rest, and for the card's queue
  ferry bus;
  void *room;
  size_t room_bytes;
  notes here, *there;
} updater;

static gpu *card_of(accelerator *base) { return ((updater *)base)->card; }

// Outside the lock, the card's own failure is not this thread's to set.
static void *allocate(accelerator *base, size_t size) {
  void *array = NULL;
  if (cudaSetDevice(card_of(base)->ordinal) || cudaMalloc(&array, MAXIMUM(size, 1))) {
    cudaGetLastError();
    return NULL;
  }
  return array;
}

static void release(accelerator *base, void *array) {
  if (cudaSetDevice(card_of(base)->ordinal) || cudaFree(array)) cudaGetLastError();
}

static bool read_array(accelerator *base, void *host, const void *array, size_t size,
                       status *error) {
  device *card = &card_of(base)->base;
  bool ok = card->table->transfer(card, host, array, size, error);
  if (!ok) base->has_failed = true;
  return ok;
}

static bool finish(accelerator *base, status *error) {
  updater *self = (updater *)base;
  ferry_drain(&self->bus);
  bool ok = self->card->base.table->finish(&self->card->base, error);
  if (!ok) base->has_failed = true;
  return ok;
}

static bool grow_room(updater *self, size_t size, status *error) {
  release(&self->base, self->room);
  self->room = allocate(&self->base, size);
  self->room_bytes = self->room ? size : 0;
  if (self->room) return true;
  size_t available = 0, total = 0;
  cudaMemGetInfo(&available, &total);
  return finish(&self->base, error) &&
         status_fail(error, STATUS_EXHAUSTED,
                     "the service's GPU (%s) is out of memory: a step needs %zu MiB to work in, "
                     "and %zu of %zu are free; start the service with a lower --device-memory, on "
                     "a GPU of its own, or with --device cpu",
                     self->base.name, (size >> 20) + 1, available >> 20, total >> 20);
}

static void *begin(accelerator *base, pool *threads, size_t size, status *error) {
  updater *self = (updater *)base;
  pthread_mutex_lock(&self->lock);
  gpu_enter(&self->card->base);
  self->bus.threads = threads;
  if ((self->room && size <= self->room_bytes) || grow_room(self, size, error)) return self->room;
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

static void end(accelerator *base) {
  updater *self = (updater *)base;
  ferry_drain(&self->bus);
  pthread_mutex_unlock(&self->lock);
}

static void upload(accelerator *base, void *array, const void *host, size_t size) {
  ferry_upload(&((updater *)base)->bus, array, host, size);
}

static void download(accelerator *base, void *host, const void *array, size_t size) {
  ferry_download(&((updater *)base)->bus, host, array, size);
}

static void copy(accelerator *base, void *to, const void *from, size_t size) {
  gpu *card = card_of(base);
  gpu_check(card, cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, card->stream), "copy memory");
}

static void elementwise(accelerator *base, const elementwise_job *job) {
  updater *self = (updater *)base;
  job_sheet *here = &self->here.sheet, *there = &self->there->sheet;
  here->job = *job;
  if (job->rule) {
    here->rule = *job->rule;
    here->job.rule = &there->rule;
  }
  size_t rules = 0;
  for (size_t i = 0; i < job->output_count; i++) {
    forecast *prediction = &here->forecasts[i];
    *prediction = *job->outputs[i].prediction;
    here->job.outputs[i].prediction = &there->forecasts[i];
    if (prediction->kind != FORECAST_REPLAY) continue;
    memcpy(&here->rules[rules], prediction->rules, (size_t)prediction->count * sizeof(step_rule));
    prediction->rules = &there->rules[rules];
    rules += (size_t)prediction->count;
  }
  upload(base, there, here, offsetof(job_sheet, rules) + rules * sizeof(step_rule));
  cuda_update_elementwise(self->card, &there->job, job->count);
}

static void squares(accelerator *base, const void *x, dtype type, const float *origin,
                    int64_t count, double *sums) {
  updater *self = (updater *)base;
  const int64_t stride = (int64_t)SUMMED_BLOCKS * BLOCK_ELEMENTS;
  for (int64_t start = 0; start < count; start += stride) {
    squares_args args = {element_at(x, type, start),
                         type,
                         element_at(origin, DTYPE_FP32, start),
                         MINIMUM(stride, count - start),
                         BLOCK_ELEMENTS,
                         SUM_LANES,
                         self->there->sums[0]};
    size_t blocks = (size_t)blocks_in(args.count);
    cuda_update_squares(self->card, &args);
    download(base, self->here.sums, args.sums, blocks * sizeof self->here.sums[0]);
    ferry_drain(&self->bus);
    for (size_t i = 0; i < blocks; i++, sums++) {
      *sums = 0;
      for (int lane = 0; lane < SUM_LANES; lane++) *sums += self->here.sums[i][lane];
    }
  }
}

static void blend(accelerator *base, const blending *work) {
  cuda_update_blend(card_of(base), work);
}

static void divide(accelerator *base, bf16_matrix x, float divisor) {
  cuda_update_divide(card_of(base), x.data, x.rows * x.columns, divisor);
}

static matmul_matrix operand(bf16_matrix x) {
  return (matmul_matrix){x.data, x.transposed ? x.rows : x.columns};
}

static void multiply(accelerator *base, const bf16_product *work) {
  int64_t columns = work->right.columns;
  matmul_args args = {.rows = work->left.rows,
                      .columns = columns,
                      .depth = work->left.columns,
                      .scale = work->scale,
                      .left = operand(work->left),
                      .right = operand(work->right),
                      .left_transposed = work->left.transposed,
                      .right_transposed = work->right.transposed,
                      .result_type = DTYPE_BF16,
                      .addend = {(void *)work->addend, columns},
                      .result = {work->result, columns}};
  matmul_run_scaled(card_of(base), &args, work->addend_scale);
}

static void crop(accelerator *base, bf16_matrix to, bf16_matrix from) {
  cuda_update_crop(card_of(base),
                   &(crop_args){to.data, from.data, to.rows, to.columns, from.columns});
}

// Accepts a half-opened one.
static void destroy(accelerator *base) {
  updater *self = (updater *)base;
  release(base, self->room);
  release(base, self->there);
  ferry_close(&self->bus);
  self->card->base.table->destroy(&self->card->base);
  free(self);
}

static const accelerator_table TABLE = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .read = read_array,
    .begin = begin,
    .end = end,
    .finish = finish,
    .upload = upload,
    .download = download,
    .copy = copy,
    .elementwise = elementwise,
    .squares = squares,
    .blend = blend,
    .divide = divide,
    .multiply = multiply,
    .crop = crop,
};

// One small product has cuBLASLt take its memory now, and not in the middle of a step.
static bool start(updater *self, status *error) {
  gpu *card = self->card;
  size_t available;
  if (ferry_open(&self->bus, card) &&
      gpu_check(card, cudaMemGetInfo(&available, &self->base.memory_bytes), "start") &&
      gpu_check(card, cudaMalloc((void **)&self->there, sizeof(notes)), "start") &&
      gpu_check(card, cudaMemsetAsync(self->there, 0, sizeof(notes), card->stream), "start")) {
    bf16_matrix zeros = {self->there, ACCELERATOR_SIDE, ACCELERATOR_SIDE};
    multiply(&self->base, &(bf16_product){(uint16_t *)self->there + 1024, zeros, zeros, 1});
  }
  return finish(&self->base, error);
}

accelerator *cuda_open_accelerator(int index, status *error) {
  device *card = cuda_open(DTYPE_BF16, index, error);
  if (card) {
    updater *self = memory_new(updater, 1);
    self->base.table = &TABLE;
    self->base.name = card->name;
    self->card = gpu_enter(card);
    if (start(self, error)) return &self->base;
    destroy(&self->base);
  }
  if (error->code == STATUS_EXHAUSTED) {  // with advice that is for workers
    status_set(error, STATUS_EXHAUSTED,
               "the GPU has no memory left for the service to start in: end what else uses it, "
               "or choose another with CUDA_VISIBLE_DEVICES");
  }
  return NULL;
}
