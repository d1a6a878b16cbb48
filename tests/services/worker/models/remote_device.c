#include "tests/services/worker/models/remote_device.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/cpu/cpu.h"
#include "services/base/memory.h"
#include "tests/support/check.h"

typedef struct allocation {
  char *data;
  size_t size;
} allocation;

typedef struct queued {
  void (*run)(device *cpu, const void *args);
  void *args;
} queued;

typedef struct remote {
  device public;
  device *cpu;
  size_t capacity;
  remote_counts counts;
  allocation *allocations;
  size_t allocation_count;
  queued *queue;
  size_t queue_length;
} remote;

static bool owns(const remote *self, const void *array) {
  for (size_t i = 0; i < self->allocation_count; i++) {
    const allocation *each = &self->allocations[i];
    if ((uintptr_t)array - (uintptr_t)each->data < each->size) return true;
  }
  return false;
}

static void protect(const remote *self, int access) {
  for (size_t i = 0; i < self->allocation_count; i++) {
    assert_int_equal(mprotect(self->allocations[i].data, self->allocations[i].size, access), 0);
  }
}

static bool finish(device *public, status *error) {
  remote *self = (remote *)public;
  protect(self, PROT_READ | PROT_WRITE);
  for (size_t i = 0; i < self->queue_length; i++) {
    self->queue[i].run(self->cpu, self->queue[i].args);
    free(self->queue[i].args);
  }
  protect(self, PROT_NONE);
  free(self->queue);
  self->queue = NULL;
  self->queue_length = 0;
  return self->cpu->table->finish(self->cpu, error);
}

static void *allocate(device *public, size_t size, status *error) {
  remote *self = (remote *)public;
  if (size > self->capacity - self->counts.held_bytes) {
    status_set(error, STATUS_EXHAUSTED, "the device is full");
    return NULL;
  }
  char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(data != MAP_FAILED);
  memset(data, 0xff, size);  // not a number
  memory_append(self->allocations, self->allocation_count) = (allocation){data, size};
  protect(self, PROT_NONE);
  self->counts.held_bytes += size;
  self->counts.peak_bytes = MAXIMUM(self->counts.peak_bytes, self->counts.held_bytes);
  return data;
}

static void release(device *public, void *array) {
  remote *self = (remote *)public;
  for (size_t i = 0; i < self->allocation_count; i++) {
    allocation *each = &self->allocations[i];
    if (each->data != array) continue;
    self->counts.held_bytes -= each->size;
    munmap(each->data, each->size);
    *each = self->allocations[--self->allocation_count];
    return;
  }
  assert_null(array);
}

static void copy(const remote *self, void *to, const void *from, size_t size) {
  assert_true(owns(self, to) != owns(self, from));
  protect(self, PROT_READ | PROT_WRITE);
  memcpy(to, from, size);
  protect(self, PROT_NONE);
}

static void copy_in_order(device *public, void *to, const void *from, size_t size) {
  assert_ok(finish(public, &error));
  copy((remote *)public, to, from, size);
}

static bool transfer(device *public, void *to, const void *from, size_t size, status *error) {
  (void)error;
  remote *self = (remote *)public;
  self->counts.transferred_bytes += size;
  if (self->queue_length) self->counts.overlapped_bytes += size;
  copy(self, to, from, size);
  return true;
}

static void pin(device *public, void *host, size_t size) {
  (void)size;
  assert_false(owns((remote *)public, host));
}

static void unpin(device *public, void *host) { pin(public, host, 0); }

static void enqueue(device *public, queued work, const void *const *arrays, size_t count) {
  remote *self = (remote *)public;
  for (size_t i = 0; i < count; i++) assert_true(!arrays[i] || owns(self, arrays[i]));
  memory_append(self->queue, self->queue_length) = work;
}

static void run_zero(device *cpu, const void *args) {
  cpu->table->zero(cpu, ((const allocation *)args)->data, ((const allocation *)args)->size);
}

static void zero(device *public, void *array, size_t size) {
  enqueue(public, (queued){run_zero, memory_copy(&(allocation){array, size}, sizeof(allocation))},
          (const void *[]){array}, 1);
}

#define OPERATION(name, arguments, is_backward, ...)                                     \
  static void run_##name(device *cpu, const void *args) { cpu->table->name(cpu, args); } \
  static void name(device *public, const arguments *a) {                                 \
    const void *arrays[] = {__VA_ARGS__};                                                \
    ((remote *)public)->counts.backward_operations += (is_backward);                     \
    enqueue(public, (queued){run_##name, memory_copy(a, sizeof *a)}, arrays,             \
            ARRAY_LENGTH(arrays));                                                       \
  }
#define BOTH(name, ...)                                  \
  OPERATION(name##_forward, name##_args, 0, __VA_ARGS__) \
  OPERATION(name##_backward, name##_args, 1, __VA_ARGS__)

BOTH(embedding, a->tokens, a->positions, a->token_table, a->position_table, a->output, a->d_output,
     a->d_token_table, a->d_position_table)
BOTH(layer_norm, a->input, a->gain, a->bias, a->output, a->mean, a->inverse_deviation, a->d_output,
     a->d_residual, a->d_input, a->d_gain, a->d_bias)
BOTH(linear, a->input, a->weight, a->bias, a->residual, a->output, a->d_output, a->d_residual,
     a->d_input, a->d_weight, a->d_bias)
BOTH(gelu, a->input, a->output, a->d_output, a->d_input)
BOTH(swiglu, a->input, a->output, a->d_output, a->d_input)
BOTH(rotary, a->positions, a->table, a->qkv, a->d_qkv)
BOTH(attention, a->positions, a->qkv, a->output, a->log_sum_exp, a->cache, a->d_output, a->d_qkv)
OPERATION(cross_entropy, cross_entropy_args, 0, a->logits, a->targets, a->losses, a->d_logits)

static void destroy(device *public) {
  remote *self = (remote *)public;
  assert_int_equal(self->counts.held_bytes + self->queue_length, 0);
  self->cpu->table->destroy(self->cpu);
  free(self->allocations);
  free(self);
}

#define ENTRIES(name) .name##_forward = name##_forward, .name##_backward = name##_backward

device *remote_open(dtype precision, size_t capacity) {
  static const device_table table = {.allocate = allocate,
                                     .release = release,
                                     .upload = copy_in_order,
                                     .download = copy_in_order,
                                     .zero = zero,
                                     .finish = finish,
                                     .destroy = destroy,
                                     .transfer = transfer,
                                     .pin = pin,
                                     .unpin = unpin,
                                     ENTRIES(embedding),
                                     ENTRIES(layer_norm),
                                     ENTRIES(linear),
                                     ENTRIES(gelu),
                                     ENTRIES(swiglu),
                                     ENTRIES(rotary),
                                     ENTRIES(attention),
                                     .cross_entropy = cross_entropy};
  remote *self = memory_new(remote, 1);
  *self = (remote){.public = {.table = &table, .precision = precision}, .capacity = capacity};
  assert_ok((self->cpu = cpu_open(precision, 1, &error)));
  return &self->public;
}

remote_counts *remote_counts_of(device *self) { return &((remote *)self)->counts; }
