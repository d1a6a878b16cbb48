// Work is known by a hash of its operations and all their arguments, so a graph is never replayed
// for other arrays or shapes than it was captured with.
#include "kernels/cuda/graphs.h"

#include <stdlib.h>
#include <string.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "services/base/log.h"
#include "services/base/memory.h"

// Graphs take the driver's memory, so work past the limit runs plainly.
enum { MAX_GRAPHS = 1024, ENTRIES = 4096, NEIGHBOURS = 8 };

typedef struct entry {
  XXH128_hash_t key;
  cudaGraphExec_t graph;  // NULL if the work has only been seen
} entry;

struct graphs {
  entry entries[ENTRIES];
  int count;
  unsigned turn;
};

// A device that only hashes what it is asked to do.
typedef struct listener {
  device base;
  XXH3_state_t hash;
} listener;

static void note(device *base, const char *operation, const void *args, size_t size) {
  XXH3_state_t *hash = &((listener *)base)->hash;
  XXH3_128bits_update(hash, operation, strlen(operation) + 1);
  XXH3_128bits_update(hash, args, size);
}

// Stray bits between the fields would only hide that two pieces of work are the same.
#if __has_builtin(__builtin_clear_padding)
#define CLEAR_PADDING __builtin_clear_padding
#else
#define CLEAR_PADDING (void)
#endif

#define BOTH_WAYS(X, name) X(name##_forward, name##_args) X(name##_backward, name##_args)
#define OPERATIONS(X)      \
  BOTH_WAYS(X, embedding)  \
  BOTH_WAYS(X, layer_norm) \
  BOTH_WAYS(X, linear)     \
  BOTH_WAYS(X, gelu)       \
  BOTH_WAYS(X, swiglu)     \
  BOTH_WAYS(X, rotary)     \
  BOTH_WAYS(X, attention)  \
  X(cross_entropy, cross_entropy_args)

#define DEFINE_NOTE(name, type)                             \
  static void note_##name(device *base, const type *args) { \
    type copy = *args;                                      \
    CLEAR_PADDING(&copy);                                   \
    note(base, #name, &copy, sizeof copy);                  \
  }
OPERATIONS(DEFINE_NOTE)

#define LIST_NOTE(name, type) .name = note_##name,
static const device_table LISTENER_TABLE = {OPERATIONS(LIST_NOTE)};

static XXH128_hash_t key_of(const device *base, device_work *work, const void *context) {
  listener hearing = {{.table = &LISTENER_TABLE, .precision = base->precision}};
  XXH3_128bits_reset(&hearing.hash);
  work(&hearing.base, context);
  return XXH3_128bits_digest(&hearing.hash);
}

static entry *neighbour(struct graphs *self, XXH128_hash_t key, unsigned index) {
  return &self->entries[(key.low64 + index % NEIGHBOURS) % ENTRIES];
}

static entry *find(struct graphs *self, XXH128_hash_t key) {
  for (unsigned i = 0; self && i < NEIGHBOURS; i++) {
    if (XXH128_isEqual(neighbour(self, key, i)->key, key)) return neighbour(self, key, i);
  }
  return NULL;
}

// Takes an empty entry, or else one of those without a graph in turn.
static void remember(struct graphs *self, XXH128_hash_t key) {
  entry *chosen = neighbour(self, key, self->turn++);
  for (unsigned i = 0; i < NEIGHBOURS; i++) {
    if (!neighbour(self, key, i)->key.high64) chosen = neighbour(self, key, i);
  }
  if (!chosen->graph) chosen->key = key;
}

// On a stream of its own, since other threads wait for the compute stream's events meanwhile.
static cudaError_t record(gpu *self, device_work *work, const void *context, cudaGraph_t *graph) {
  cudaStream_t compute = self->stream, aside;
  cudaError_t result = cudaStreamCreateWithFlags(&aside, cudaStreamNonBlocking);
  if (result) return result;
  result = cudaStreamBeginCapture(aside, cudaStreamCaptureModeThreadLocal);
  if (!result) {
    self->stream = aside;
    work(&self->base, context);
    self->stream = compute;
    result = cudaStreamEndCapture(aside, graph);
  }
  cudaStreamDestroy(aside);
  return result;
}

// The same work has run plainly with the present scratch memory, so it allocates none now.
static cudaError_t capture(gpu *self, device_work *work, const void *context, entry *place) {
  cudaGraph_t graph = NULL;
  cudaError_t result = record(self, work, context, &graph);
  if (!result && gpu_failed(self)) result = cudaErrorStreamCaptureUnsupported;
  self->failure.code = STATUS_OK;  // one that is not the capture's comes again in the plain run
  cudaGraphExec_t made = NULL;
  if (!result) result = cudaGraphInstantiate(&made, graph, 0);
  if (graph) cudaGraphDestroy(graph);
  if (result) return result;
  place->graph = made;
  self->graphs->count++;
  return cudaSuccess;
}

// False if nothing was queued.
static bool replay(gpu *self, device_work *work, const void *context, entry *known) {
  if (!known->graph && self->graphs->count == MAX_GRAPHS) return false;
  cudaError_t result = known->graph ? cudaSuccess : capture(self, work, context, known);
  if (!result) result = cudaGraphLaunch(known->graph, self->stream);
  if (!result) return true;
  cudaGetLastError();
  log_line("GPU %d goes on without CUDA graphs: %s", self->ordinal, cudaGetErrorString(result));
  self->uses_graphs = false;
  graphs_drop(self);
  return false;
}

void graphs_repeat(device *base, device_work *work, const void *context) {
  gpu *self = gpu_enter(base);
  if (!self->uses_graphs || gpu_failed(self)) {
    work(base, context);
    return;
  }
  XXH128_hash_t key = key_of(base, work, context);
  entry *known = find(self->graphs, key);
  if (known && replay(self, work, context, known)) return;
  work(base, context);
  if (known) return;
  if (!self->graphs) self->graphs = memory_new(struct graphs, 1);
  remember(self->graphs, key);
}

void graphs_drop(gpu *self) {
  for (int i = 0; self->graphs && i < ENTRIES; i++) {
    if (self->graphs->entries[i].graph) cudaGraphExecDestroy(self->graphs->entries[i].graph);
  }
  free(self->graphs);
  self->graphs = NULL;
}
