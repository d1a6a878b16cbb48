#include "kernels/cpu/cpu.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/operations.h"
#include "kernels/matrix/scratch.h"
#include "kernels/vector/denormals.h"

// An array's buffer is noted this far in front of it, which keeps the array aligned.
enum { HEADER_BYTES = 64 };

typedef struct cpu {
  device public;
  const cpu_operations *operations;
  cpu_thread *threads;
  int thread_count;
  buffer *head_sums;
} cpu;

static void *allocate(device *self, size_t size, status *error) {
  (void)self;
  buffer *memory = buffer_create(MINIMUM(size, SIZE_MAX / 2) + HEADER_BYTES, error);
  if (!memory) return NULL;
  *(buffer **)memory->data = memory;
  return (char *)memory->data + HEADER_BYTES;
}

static void release(device *self, void *array) {
  (void)self;
  if (array) buffer_release(*(buffer **)((char *)array - HEADER_BYTES));
}

static void copy(device *self, void *target, const void *source, size_t size) {
  (void)self;
  memcpy(target, source, size);
}

static void zero(device *self, void *array, size_t size) {
  (void)self;
  memset(array, 0, size);
}

static bool finish(device *public, status *error) {
  cpu *self = (cpu *)public;
  for (int i = 0; i < self->thread_count; i++) {
    const status *failure = &self->threads[i].error;
    if (failure->code != STATUS_OK)
      return status_fail(error, failure->code, "%s", failure->message);
  }
  return true;
}

static void destroy(device *public) {
  cpu *self = (cpu *)public;
  for (int i = 0; i < self->thread_count; i++) {
    multiplier_release(&self->threads[i].products);
    buffer_release(self->threads[i].attention_scratch);
  }
  buffer_release(self->head_sums);
  free(self->threads);
  free(self);
}

// Runs on each of OpenMP's threads. Shares go by the device's number of threads, so the bits stay
// the same when OpenMP grants fewer.
typedef void share_task(const cpu *self, cpu_thread *thread, const void *args);
static void run_shares(const cpu *self, share_task *task, const void *args) {
  unsigned mode = denormals_flush();
  for (int i = omp_get_thread_num(); i < self->thread_count; i += omp_get_num_threads()) {
    if (self->threads[i].error.code == STATUS_OK) task(self, &self->threads[i], args);
  }
  denormals_restore(mode);
}

static void run_team(const cpu *self, share_task *task, const void *args) {
#pragma omp parallel num_threads(self->thread_count)
  run_shares(self, task, args);
}

#define DEFINE(name, arguments)                                                     \
  static void name##_share(const cpu *self, cpu_thread *thread, const void *args) { \
    self->operations->name(thread, args);                                           \
  }                                                                                 \
  static void name(device *self, const arguments *args) {                           \
    run_team((cpu *)self, name##_share, args);                                      \
  }
CPU_OPERATIONS(DEFINE)

static bool add_to_cache(cpu *self, const attention_args *args) {
  if (!attention_fits_cache(args, &self->threads[0].error)) return false;
  int64_t head_bytes = args->head_width * (int64_t)dtype_size(self->public.precision);
  int64_t query_bytes = args->heads * head_bytes, size = 2 * attention_key_heads(args) * head_bytes;
  for (int64_t row = 0; row < args->sequences * args->length; row++) {
    int64_t place = row / args->length * args->capacity + args->cached + row % args->length;
    memcpy((char *)args->cache + place * size,
           (const char *)args->qkv + row * (query_bytes + size) + query_bytes, (size_t)size);
  }
  return true;
}

static void cache_and_attend(device *self, const attention_args *args) {
  if (!args->cache || add_to_cache((cpu *)self, args)) attention_forward(self, args);
}

// Threads take single heads, since key heads are often too few to go round.
static void attend_backward_and_sum(device *public, const attention_args *args) {
  cpu *self = (cpu *)public;
  float *sums = NULL;
  if (attention_key_heads(args) < args->heads) {
    int64_t count = args->sequences * args->heads * 2 * args->length * head_pitch(args);
    sums = scratch_reserve(&self->head_sums, (size_t)count * sizeof *sums, &self->threads[0].error);
    if (!sums) return;
  }
  for (int i = 0; i < self->thread_count; i++) self->threads[i].head_sums = sums;
  attention_backward(public, args);
  if (sums) attention_sum_heads(public, args);
}

#define ENTRY(name, arguments) .name = (name),
static const device_table table = {.allocate = allocate,
                                   .release = release,
                                   .upload = copy,
                                   .download = copy,
                                   .zero = zero,
                                   .finish = finish,
                                   .destroy = destroy,
                                   .attention_forward = cache_and_attend,
                                   .attention_backward = attend_backward_and_sum,
                                   CPU_WHOLE_OPERATIONS(ENTRY)};

#define VARIANT(suffix) &cpu_operations_##suffix,
static const cpu_operations *const variants[ISA_COUNT] = {ISA_LIST(VARIANT)};

bool cpu_has_bf16(void) { return matrix_has_bf16(isa_current()); }

static bool check_request(dtype precision, int threads, matrix_engine engine, status *error) {
  if (precision != DTYPE_FP32 && precision != DTYPE_BF16) {
    return status_fail(error, STATUS_UNSUPPORTED, "the CPU computes in fp32 or bf16, not in %s",
                       dtype_name(precision));
  }
  if (engine == ENGINE_ONEDNN && precision == DTYPE_BF16 && !cpu_has_bf16()) {
    return status_fail(error, STATUS_UNSUPPORTED, "oneDNN has no fast bf16 on this processor");
  }
  return threads >= 1 ||
         status_fail(error, STATUS_INVALID, "the CPU needs at least 1 thread, not %d", threads);
}

device *cpu_open_engine(dtype precision, int threads, matrix_engine engine, status *error) {
  if (!check_request(precision, threads, engine, error)) return NULL;
  cpu *self = memory_new(cpu, 1);
  *self = (cpu){.public = {.table = &table, .precision = precision, .uses_host_memory = true},
                .operations = variants[isa_current()],
                .threads = memory_new(cpu_thread, (size_t)threads),
                .thread_count = threads};
  snprintf(self->public.name, sizeof self->public.name, "CPU (%s, %d thread%s)",
           isa_name(isa_current()), threads, threads == 1 ? "" : "s");
  for (int i = 0; i < threads; i++) {
    self->threads[i] = (cpu_thread){i, threads, precision, .products = {engine, isa_current()}};
  }
  return &self->public;
}

device *cpu_open(dtype precision, int threads, status *error) {
  return cpu_open_engine(precision, threads, matrix_fastest_engine(isa_current(), precision),
                         error);
}
