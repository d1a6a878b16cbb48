// A conduit between two GPUs: a communicator of two ranks, with a stream of its own.
//
// NCCL's kernel waits on the GPU for the other end, and until it ends so may any CUDA call of this
// process, behind a cudaFree or the loading of a kernel. Only ncclCommAbort ends that wait. So the
// calling thread makes no call that can block once a kernel is queued, and leaves those to others.
#include <signal.h>
#include <unistd.h>

#include "kernels/cuda/conduits.h"
#include "kernels/cuda/nccl_library.h"
#include "services/base/log.h"
#include "services/base/thread.h"

enum { RECEIVER, SENDER, RANKS };
enum { LEAST_REST_MICROSECONDS = 10, MOST_REST_MICROSECONDS = 2000 };
static const double LOOK_SECONDS = 0.01;
static const double ABORT_SECONDS = 60;

typedef struct nccl_conduit {
  gpu_conduit common;
  const nccl_library *nccl;
  nccl_communicator communicator;
  double deadline;       // of the call under way
  cudaError_t finished;  // how the stream's work ended
  pthread_t aborter;
  bool is_closed, has_aborter;
} nccl_conduit;

static bool join_within(pthread_t thread, double seconds) {
  struct timespec deadline = clock_after(seconds);
  return pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline) == 0;
}

// Nothing else can free the GPU then, and a job heals when a process dies.
static void join_or_die(pthread_t thread) {
  if (join_within(thread, ABORT_SECONDS)) return;
  log_line("NCCL has not let go of the GPU within %g seconds, so this process ends", ABORT_SECONDS);
  raise(SIGKILL);
  _exit(128 + SIGKILL);  // a container's first process is immune to its own signal
}

static void *abort_communicator(void *context) {
  const nccl_conduit *self = context;
  self->nccl->CommAbort(self->communicator);
  return NULL;
}

// Also where all went well: NCCL's orderly end waits for the other rank, and cannot be interrupted.
static void close_end(conduit *base) {
  nccl_conduit *self = (nccl_conduit *)base;
  if (self->is_closed || !self->communicator) return;
  self->is_closed = true;
  self->has_aborter = thread_start(&self->aborter, abort_communicator, self, &(status){0});
  if (!self->has_aborter) abort_communicator(self);
}

static bool check(const nccl_conduit *self, int result, const char *action, status *error) {
  if (result == NCCL_RESULT_SUCCESS || result == NCCL_RESULT_IN_PROGRESS) return true;
  const char *detail = self->nccl->GetLastError(NULL);
  return status_fail(error, STATUS_UNAVAILABLE, "NCCL failed to %s: %s%s%s", action,
                     self->nccl->GetErrorString(result), *detail ? ": " : "", detail);
}

static bool check_state(const nccl_conduit *self, int *state, const char *action, status *error) {
  return check(self, self->nccl->CommGetAsyncError(self->communicator, state), action, error) &&
         check(self, *state, action, error);
}

static bool may_wait(const nccl_conduit *self, const char *action, status *error) {
  const conduit_options *options = &self->common.base.options;
  if (options->interrupted(options->context))
    return status_fail(error, STATUS_CANCELLED, "NCCL was interrupted");
  return clock_seconds() < self->deadline ||
         status_fail(error, STATUS_DEADLINE,
                     "NCCL did not %s within %g seconds (pipeline.transport_seconds)", action,
                     options->limit_seconds);
}

// A call goes on in the background. Only then is its work in the stream, and the next call allowed.
static bool complete(nccl_conduit *self, int result, const char *action, status *error) {
  self->deadline = clock_seconds() + self->common.base.options.limit_seconds;
  if (!check(self, result, action, error)) return false;
  int state;
  for (unsigned rest = LEAST_REST_MICROSECONDS; check_state(self, &state, action, error);) {
    if (state == NCCL_RESULT_SUCCESS) return true;
    if (!may_wait(self, action, error)) break;
    usleep(rest);
    if (rest < MOST_REST_MICROSECONDS) rest += rest / 4;
  }
  return false;
}

static bool invite(conduit *base, conduit_ticket *ticket, status *error) {
  nccl_conduit *self = (nccl_conduit *)base;
  return gpu_conduit_enter(&self->common, error) &&
         check(self, self->nccl->GetUniqueId(ticket), "listen", error);
}

static bool connect_ends(conduit *base, const conduit_ticket *ticket, status *error) {
  nccl_conduit *self = (nccl_conduit *)base;
  if (!gpu_conduit_enter(&self->common, error)) return false;
  nccl_settings settings = nccl_choose_settings();
  int rank = base->options.is_sender ? SENDER : RECEIVER;
  int result = self->nccl->CommInitRankConfig(&self->communicator, RANKS, *ticket, rank, &settings);
  return complete(self, result, "connect", error);
}

static void *synchronize(void *context) {
  nccl_conduit *self = context;
  self->finished = cudaSetDevice(self->common.gpu->ordinal);
  if (!self->finished) self->finished = cudaStreamSynchronize(self->common.stream);
  return NULL;
}

// Returns only when the GPU is done with the array. `ok` tells how the call went.
static bool await_stream(nccl_conduit *self, bool ok, const char *action, status *error) {
  pthread_t waiter;
  int state;
  if (!ok) close_end(&self->common.base);
  if (!thread_start(&waiter, synchronize, self, error)) {
    close_end(&self->common.base);
    synchronize(self);
    return false;
  }
  while (ok && !join_within(waiter, LOOK_SECONDS))
    ok = check_state(self, &state, action, error) && may_wait(self, action, error);
  if (ok) {
    return gpu_check_beside(self->common.gpu, self->finished, "run NCCL", error) &&
           check_state(self, &state, action, error);
  }
  close_end(&self->common.base);
  join_or_die(waiter);
  return false;
}

static bool move(conduit *base, void *array, size_t size, status *error) {
  nccl_conduit *self = (nccl_conduit *)base;
  if (!gpu_conduit_enter(&self->common, error)) return false;
  cudaStream_t stream = self->common.stream;
  const char *action = base->options.is_sender ? "send" : "receive";
  int result =
      base->options.is_sender
          ? self->nccl->Send(array, size, NCCL_TYPE_BYTE, RECEIVER, self->communicator, stream)
          : self->nccl->Recv(array, size, NCCL_TYPE_BYTE, SENDER, self->communicator, stream);
  return await_stream(self, complete(self, result, action, error), action, error);
}

static void destroy(conduit *base) {
  nccl_conduit *self = (nccl_conduit *)base;
  close_end(base);
  if (self->has_aborter) join_or_die(self->aborter);
  gpu_conduit_destroy(&self->common);
}

conduit *nccl_open(const gpu *owner, const conduit_options *options, status *error) {
  static const conduit_table table = {invite, connect_ends, move, close_end, destroy};
  const nccl_library *nccl = nccl_load(error);
  if (!nccl) return NULL;
  nccl_conduit *self =
      (nccl_conduit *)gpu_conduit_create(sizeof *self, &table, owner, options, error);
  if (self) self->nccl = nccl;
  return (conduit *)self;
}
