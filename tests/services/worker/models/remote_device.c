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

// So many items of that stream have run.
struct device_event {
  device_stream stream;
  size_t count;
};

// With no `run`, it waits for a point.
typedef struct queued {
  void (*run)(device *cpu, const void *args);
  void *args;
  device_event point;
} queued;

typedef struct backlog {
  queued *items;
  size_t count, done;
  size_t operations;  // that have yet to run
} backlog;

typedef struct remote {
  device public;
  device *cpu;
  size_t capacity;
  remote_counts counts;
  remote_habits habits;
  allocation *allocations;
  size_t allocation_count;
  backlog streams[STREAM_COUNT];
  device_event **events;
  size_t event_count, live_events;
  bool has_transferred;  // since the last operation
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

static void advance(remote *self, device_event point) {  // NOLINT(misc-no-recursion)
  backlog *stream = &self->streams[point.stream];
  while (stream->done < point.count) {
    queued next = stream->items[stream->done++];
    if (next.run) {
      next.run(self->cpu, next.args);
      free(next.args);
      stream->operations--;
    } else {
      advance(self, next.point);
    }
  }
}

static bool wait_for(device *public, device_event *event, status *error) {
  remote *self = (remote *)public;
  protect(self, PROT_READ | PROT_WRITE);
  advance(self, *event);
  protect(self, PROT_NONE);
  return self->cpu->table->finish(self->cpu, error);
}

static void record(device *public, device_stream stream, device_event *event) {
  *event = (device_event){stream, ((remote *)public)->streams[stream].count};
}

static bool finish_stream(device *public, device_stream stream, status *error) {
  device_event end;
  record(public, stream, &end);
  return wait_for(public, &end, error);
}

static bool finish(device *public, status *error) {
  return finish_stream(public, STREAM_COMPUTE, error) && finish_stream(public, STREAM_IN, error) &&
         finish_stream(public, STREAM_OUT, error);
}

static void add_work(remote *self, device_stream stream, queued work) {
  backlog *target = &self->streams[stream];
  memory_append(target->items, target->count) = work;
  target->operations += work.run != NULL;
  if (self->habits.is_eager[stream]) assert_ok(finish_stream(&self->public, stream, &error));
}

static void await(device *public, device_stream stream, device_event *event) {
  remote *self = (remote *)public;
  if (event != self->habits.ignored_event || stream != self->habits.ignoring_stream)
    add_work(self, stream, (queued){.point = *event});
}

static device_event *create_event(device *public) {
  remote *self = (remote *)public;
  self->live_events++;
  device_event *made = memory_new(device_event, 1);
  memory_append(self->events, self->event_count) = made;
  return made;
}

static void destroy_event(device *public, device_event *event) {
  ((remote *)public)->live_events -= event != NULL;
}

static bool check(device *public, status *error) {
  device *cpu = ((remote *)public)->cpu;
  return cpu->table->finish(cpu, error);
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
  finish(public, &(status){0});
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

typedef struct copy_args {
  void *to;
  const void *from;
  size_t size;
  char staged[];  // the source, if `from` is NULL
} copy_args;

static void run_copy(device *cpu, const void *args) {
  (void)cpu;
  const copy_args *copy = args;
  memcpy(copy->to, copy->from ? copy->from : copy->staged, copy->size);
}

static void copy(device *public, device_stream stream, void *to, const void *from, size_t size) {
  remote *self = (remote *)public;
  assert_true(owns(self, to) != owns(self, from));
  add_work(self, stream,
           (queued){run_copy, memory_copy(&(copy_args){to, from, size}, sizeof(copy_args))});
  if (stream == STREAM_COMPUTE) return;
  self->counts.transferred_bytes += size;
  self->counts.gaps_with_transfers += !self->has_transferred;
  self->has_transferred = true;
  if (self->streams[STREAM_COMPUTE].operations) self->counts.overlapped_bytes += size;
}

static void upload(device *public, void *array, const void *host, size_t size) {
  assert_true(owns((remote *)public, array));
  copy_args *args = memory_zeroed(1, sizeof *args + size);
  args->to = array;
  args->size = size;
  memcpy(args->staged, host, size);
  add_work((remote *)public, STREAM_COMPUTE, (queued){run_copy, args});
}

static void download(device *public, void *host, const void *array, size_t size) {
  copy(public, STREAM_COMPUTE, host, array, size);
  assert_ok(finish_stream(public, STREAM_COMPUTE, &error));
}

static bool transfer(device *public, void *to, const void *from, size_t size, status *error) {
  (void)error;
  remote *self = (remote *)public;
  assert_true(owns(self, to) != owns(self, from));
  protect(self, PROT_READ | PROT_WRITE);
  memcpy(to, from, size);
  protect(self, PROT_NONE);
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
  add_work(self, STREAM_COMPUTE, work);
  self->has_transferred = false;
}

static void run_zero(device *cpu, const void *args) {
  cpu->table->zero(cpu, ((const allocation *)args)->data, ((const allocation *)args)->size);
}

static void zero_on(device *public, device_stream stream, void *array, size_t size) {
  assert_true(owns((remote *)public, array));
  add_work((remote *)public, stream,
           (queued){run_zero, memory_copy(&(allocation){array, size}, sizeof(allocation))});
}

static void zero(device *public, void *array, size_t size) {
  zero_on(public, STREAM_COMPUTE, array, size);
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

static void score(device *public, const cross_entropy_args *args) {
  ((remote *)public)->counts.scored_rows += args->rows;
  cross_entropy(public, args);
}

static void destroy(device *public) {
  remote *self = (remote *)public;
  assert_int_equal(self->counts.held_bytes + self->live_events, 0);
  for (size_t i = 0; i < STREAM_COUNT; i++) free(self->streams[i].items);
  for (size_t i = 0; i < self->event_count; i++) free(self->events[i]);
  free((void *)self->events);
  self->cpu->table->destroy(self->cpu);
  free(self->allocations);
  free(self);
}

#define ENTRIES(name) .name##_forward = name##_forward, .name##_backward = name##_backward

device *remote_open(dtype precision, size_t capacity) {
  static const device_streams streams = {copy,   zero_on, create_event, destroy_event,
                                         record, await,   check,        wait_for};
  static const device_table table = {.allocate = allocate,
                                     .release = release,
                                     .upload = upload,
                                     .download = download,
                                     .zero = zero,
                                     .finish = finish,
                                     .destroy = destroy,
                                     .transfer = transfer,
                                     .pin = pin,
                                     .unpin = unpin,
                                     .streams = &streams,
                                     ENTRIES(embedding),
                                     ENTRIES(layer_norm),
                                     ENTRIES(linear),
                                     ENTRIES(gelu),
                                     ENTRIES(swiglu),
                                     ENTRIES(rotary),
                                     ENTRIES(attention),
                                     .cross_entropy = score};
  remote *self = memory_new(remote, 1);
  *self = (remote){.public = {.table = &table, .precision = precision}, .capacity = capacity};
  assert_ok((self->cpu = cpu_open(precision, 1, &error)));
  return &self->public;
}

remote_counts *remote_counts_of(device *self) { return &((remote *)self)->counts; }

remote_habits *remote_habits_of(device *self) { return &((remote *)self)->habits; }

device_event *remote_event(device *self, size_t index) {
  const remote *own = (remote *)self;
  return index < own->event_count ? own->events[index] : NULL;
}
