#include "kernels/cuda/attention_check.h"

#include <math.h>
#include <string.h>

#include "services/base/buffer.h"
#include "services/base/memory.h"
#include "services/base/random.h"

// What fills memory before each run: NaN, zero, and a large number.
static const unsigned char FILLS[] = {0xff, 0, 0x55};

// Of a row's norm. bf16 rounds to 2^-9, and both sides do so a few times.
static const double BF16_TOLERANCE = 0x1p-5, FP32_TOLERANCE = 0x1p-10;

// A row counts as larger by this share of the usual norm, since some cancel to nothing.
static const double NORM_FLOOR = 0.125;

// One allocation has them in this order, so a pass's results are neighbours.
enum { QKV, D_OUTPUT, OUTPUT, LOG_SUM_EXP, D_QKV, SCRATCH, ARRAYS };
enum { ARRAY_ALIGNMENT = 256 };

typedef struct array {
  const char *name;
  dtype type;
  int64_t rows, width;
  size_t offset;
} array;

typedef struct trial {
  gpu *gpu;
  array arrays[ARRAYS + 1];
  int first_result, end_of_results;
  char *memory;
  attention_args args;
  buffer *expected, *first, *later;  // the results: the own kernel's, and cuDNN's
} trial;

static size_t bytes_of(const array *self) {
  return (size_t)(self->rows * self->width) * dtype_size(self->type);
}

static void lay_out(array *arrays, const attention_args *shape, size_t scratch_bytes) {
  int64_t tokens = shape->sequences * shape->length, queries = tokens * shape->heads;
  int64_t inputs = queries + tokens * 2 * attention_key_heads(shape), width = shape->head_width;
  arrays[QKV] = (array){"input", DTYPE_BF16, inputs, width};
  arrays[D_OUTPUT] = (array){"output's gradient", DTYPE_BF16, queries, width};
  arrays[OUTPUT] = (array){"output", DTYPE_BF16, queries, width};
  arrays[LOG_SUM_EXP] = (array){"softmax's sum", DTYPE_FP32, queries, 1};
  arrays[D_QKV] = (array){"gradient", DTYPE_BF16, inputs, width};
  arrays[SCRATCH] = (array){"scratch", DTYPE_BF16, (int64_t)scratch_bytes / 2 + 1, 1};
  for (int i = 0; i < ARRAYS; i++) {
    size_t end = arrays[i].offset + bytes_of(&arrays[i]);
    arrays[i + 1].offset = (end + ARRAY_ALIGNMENT - 1) / ARRAY_ALIGNMENT * ARRAY_ALIGNMENT;
  }
}

static void *place(const trial *self, int index) {
  return self->memory + self->arrays[index].offset;
}

static size_t span(const trial *self, int first, int end) {
  return self->arrays[end].offset - self->arrays[first].offset;
}

// Uniform within ±2, which gives scores that differ enough to tell the keys apart.
static bool draw_inputs(trial *self, status *why) {
  buffer *drawn = buffer_create(span(self, QKV, OUTPUT), why);
  if (!drawn) return false;
  for (size_t i = 0; i < drawn->size / sizeof(uint16_t); i++) {
    float value = (float)(4 * random_uniform(0, i) - 2);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    ((uint16_t *)drawn->data)[i] = bits >> 16;
  }
  device *on = &self->gpu->base;
  on->table->upload(on, place(self, QKV), drawn->data, drawn->size);
  buffer_release(drawn);
  return true;
}

static bool fetch_results(const trial *self, buffer *to, status *why) {
  device *on = &self->gpu->base;
  on->table->download(on, to->data, place(self, self->first_result), to->size);
  return on->table->finish(on, why);
}

static double value_at(const char *values, dtype type, int64_t index) {
  uint32_t bits = type == DTYPE_FP32 ? ((const uint32_t *)values)[index]
                                     : (uint32_t)((const uint16_t *)values)[index] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Of `count` values from `first` on, less those of `other` unless that is NULL.
static double norm(const char *values, const char *other, dtype type, int64_t first,
                   int64_t count) {
  double squares = 0;
  for (int64_t i = first; i < first + count; i++) {
    double value = value_at(values, type, i) - (other ? value_at(other, type, i) : 0);
    squares += value * value;
  }
  return sqrt(squares);
}

static bool check_near(const array *of, const char *actual, const char *expected, status *why) {
  double tolerance = of->type == DTYPE_FP32 ? FP32_TOLERANCE : BF16_TOLERANCE;
  double usual = norm(expected, NULL, of->type, 0, of->rows * of->width) / sqrt((double)of->rows);
  for (int64_t first = 0; first < of->rows * of->width; first += of->width) {
    double size = norm(expected, NULL, of->type, first, of->width) + NORM_FLOOR * usual;
    double error = norm(actual, expected, of->type, first, of->width) / size;
    if (error <= tolerance) continue;
    return status_fail(why, STATUS_INTERNAL, "cuDNN's %s is off by %.2g of its size", of->name,
                       error);
  }
  return true;
}

static bool judge(const trial *self, const buffer *results, status *why) {
  for (int i = self->first_result; i < self->end_of_results; i++) {
    const array *of = &self->arrays[i];
    size_t offset = span(self, self->first_result, i);
    const char *actual = (char *)results->data + offset;
    if (results == self->first) {
      if (!check_near(of, actual, (char *)self->expected->data + offset, why)) return false;
    } else if (memcmp(actual, (char *)self->first->data + offset, bytes_of(of)) != 0) {
      return status_fail(why, STATUS_INTERNAL, "cuDNN's %s did not repeat to the bit", of->name);
    }
  }
  return true;
}

static bool run_both(trial *self, const cudnn_graph *graph, cudnn_handle handle, status *why) {
  gpu *on = self->gpu;
  cuda_attention_forward(&on->base, &self->args);
  if (self->first_result == D_QKV) cuda_attention_backward(&on->base, &self->args);
  if (!fetch_results(self, self->expected, why)) return false;
  for (size_t run = 0; run < ARRAY_LENGTH(FILLS); run++) {
    gpu_check(on,
              cudaMemsetAsync(place(self, self->first_result), FILLS[run],
                              span(self, self->first_result, ARRAYS), on->stream),
              "fill memory");
    buffer *results = run == 0 ? self->first : self->later;
    if (!cudnn_attention_run(graph, handle, &self->args, 0, place(self, SCRATCH), why) ||
        !fetch_results(self, results, why) || !judge(self, results, why)) {
      return false;
    }
  }
  return true;
}

static bool take_memory(trial *self, status *why) {
  size_t result_bytes = span(self, self->first_result, self->end_of_results);
  buffer **results[] = {&self->expected, &self->first, &self->later};
  for (size_t i = 0; i < ARRAY_LENGTH(results); i++) {
    *results[i] = buffer_create(result_bytes, why);
    if (!*results[i]) return false;
  }
  self->memory = gpu_allocate(self->gpu, span(self, QKV, ARRAYS), why);
  if (!self->memory) return status_wrap(why, "cuDNN could not be checked");
  self->args.qkv = place(self, QKV);
  self->args.d_output = place(self, D_OUTPUT);
  self->args.output = place(self, OUTPUT);
  self->args.log_sum_exp = place(self, LOG_SUM_EXP);
  self->args.d_qkv = place(self, D_QKV);
  return true;
}

bool attention_check(gpu *self, attention_pass pass, const cudnn_graph *graph, cudnn_handle handle,
                     const attention_args *shape, status *why) {
  trial made = {.gpu = self,
                .first_result = pass == PASS_FORWARD ? OUTPUT : D_QKV,
                .end_of_results = pass == PASS_FORWARD ? D_QKV : SCRATCH,
                .args = *shape};
  lay_out(made.arrays, shape, cudnn_attention_scratch_bytes(graph, shape));
  bool passed =
      take_memory(&made, why) && draw_inputs(&made, why) && run_both(&made, graph, handle, why);
  self->base.table->release(&self->base, made.memory);
  buffer_release(made.expected);
  buffer_release(made.first);
  buffer_release(made.later);
  return passed;
}
