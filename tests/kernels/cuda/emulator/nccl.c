// A stand-in for NCCL, for communicators of two ranks on one host. It aborts the process when one
// of NCCL's rules is broken, and is as unhelpful as NCCL may be: it never notices that a rank has
// died, a receive ends without its data when the sender aborts, and an abort waits for the other
// rank's. $WEIGHPOINT_EMULATOR_NCCL names a fault: `old`, `refuse` or `hang` to connect, `corrupt`
// or `stall` a send, or `break` at each communicator's second send.
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/kernels/cuda/emulator/emulator.h"

#pragma GCC visibility push(default)

enum { SUCCESS = 0, SYSTEM_ERROR = 2, INVALID_USAGE = 5, IN_PROGRESS = 7 };
enum { PACKET_BYTES = 32 << 10, LOOK_MILLISECONDS = 5 };

typedef union unique_id {
  char bytes[128];
  struct {
    struct sockaddr_un address;
    int process, listener;
  };
} unique_id;

typedef struct config {
  size_t size;
  unsigned magic, version;
  int blocking;
} config;

typedef struct operation {
  struct communicator *owner;
  char *array;
  size_t size;
  cudaStream_t stream;
  bool sends;
} operation;

typedef struct communicator {
  unique_id id;
  int rank, gpu, socket;
  pthread_t connector;
  atomic_int state;
  atomic_bool is_aborted, is_busy;
  bool peer_has_aborted;
  int sends;
  operation waiting;  // to be put into its stream
} communicator;

typedef enum packet_kind { GREETING, READY, DATA, ABORT } packet_kind;

typedef struct packet {
  packet_kind kind;
  size_t size;  // of the whole operation
  char data[PACKET_BYTES];
} packet;

static atomic_int operations_under_way;

static bool has_fault(const char *name) {
  const char *fault = getenv("WEIGHPOINT_EMULATOR_NCCL");
  return fault && strcmp(fault, name) == 0;
}

static bool hang(const communicator *self) {
  while (!self->is_aborted) usleep(1000 * LOOK_MILLISECONDS);
  return false;
}

static bool await(const communicator *self, int socket, short event) {
  while (!self->is_aborted) {
    if (poll(&(struct pollfd){socket, event}, 1, LOOK_MILLISECONDS) > 0) return true;
  }
  return false;
}

static bool put(const communicator *self, const packet *next, size_t bytes) {
  return await(self, self->socket, POLLOUT) &&
         (send(self->socket, next, offsetof(packet, data) + bytes, MSG_NOSIGNAL) > 0 || hang(self));
}

static bool get(communicator *self, packet *next) {
  if (self->peer_has_aborted || !await(self, self->socket, POLLIN)) return false;
  if (recv(self->socket, next, sizeof *next, 0) <= 0) return hang(self);
  self->peer_has_aborted = next->kind == ABORT;
  return !self->peer_has_aborted;
}

static int open_socket(void) {
  int made = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (made < 0) abort();
  return made;
}

static int meet(communicator *self) {
  if (has_fault("refuse")) return SYSTEM_ERROR;
  if (has_fault("hang")) return hang(self), SYSTEM_ERROR;
  if (self->id.process == getpid()) {
    if (await(self, self->id.listener, POLLIN))
      self->socket = accept4(self->id.listener, NULL, NULL, SOCK_CLOEXEC);
  } else {
    self->socket = open_socket();
    if (connect(self->socket, (struct sockaddr *)&self->id.address, sizeof self->id.address))
      hang(self);
  }
  packet own = {GREETING, (size_t)self->rank}, theirs;
  const char *host = getenv("NCCL_HOSTID");
  int length = sprintf(own.data, "%d %.99s", self->gpu, host ? host : "");
  if (!put(self, &own, (size_t)length + 1) || !get(self, &theirs)) return SYSTEM_ERROR;
  return own.size == theirs.size || strcmp(own.data, theirs.data) == 0 ? INVALID_USAGE : SUCCESS;
}

static void *run_connector(void *context) {
  communicator *self = context;
  self->state = meet(self);
  if (self->id.process == getpid()) close(self->id.listener);
  return NULL;
}

int ncclGetVersion(int *version) {
  *version = has_fault("old") ? 22501 : 22809;
  return SUCCESS;
}

int ncclGetUniqueId(unique_id *id) {
  static atomic_int count;
  *id = (unique_id){.address = {AF_UNIX}, .process = getpid(), .listener = open_socket()};
  sprintf(id->address.sun_path + 1, "emulated nccl %d %d", getpid(), count++);
  const char *interface = getenv("NCCL_SOCKET_IFNAME");
  emulator_record(interface && !strcmp(interface, "=lo") ? "nccl_on_loopback" : "nccl_exposed", 0);
  return bind(id->listener, (struct sockaddr *)&id->address, sizeof id->address) ||
                 listen(id->listener, 1)
             ? SYSTEM_ERROR
             : SUCCESS;
}

int ncclCommInitRankConfig(communicator **made, int ranks, unique_id id, int rank,
                           const config *settings) {
  emulator_require(ranks == 2 && settings->magic == 0xcafebeef, "NCCL got a wrong configuration");
  emulator_require(!settings->blocking && !getenv("NCCL_COMM_BLOCKING"),
                   "a blocking communicator cannot be aborted");
  communicator *self = *made = malloc(sizeof *self);
  *self = (communicator){id, rank, emulator_current_gpu(), -1, .state = IN_PROGRESS};
  emulator_require(!pthread_create(&self->connector, NULL, run_connector, self), "no thread");
  return IN_PROGRESS;
}

static size_t packet_bytes(const operation *work, size_t done) {
  return work->size - done < PACKET_BYTES ? work->size - done : PACKET_BYTES;
}

static bool run_send(const operation *work) {
  packet next;
  if (has_fault("stall") || !get(work->owner, &next)) return false;
  emulator_require(next.size == work->size, "an NCCL send and its receive differ in size");
  next.kind = DATA;
  for (size_t done = 0; done < work->size; done += PACKET_BYTES) {
    memcpy(next.data, work->array + done, packet_bytes(work, done));
    if (has_fault("corrupt") && done) next.data[0] ^= 1;
    if (!put(work->owner, &next, packet_bytes(work, done))) return false;
  }
  return true;
}

static void run_receive(const operation *work) {
  packet next = {READY, work->size};
  if (!put(work->owner, &next, 0)) return;
  for (size_t done = 0; done < work->size && get(work->owner, &next); done += PACKET_BYTES)
    memcpy(work->array + done, next.data, packet_bytes(work, done));
}

static void run_kernel(void *data) {
  const operation *work = data;
  if (!work->sends) {
    run_receive(work);
  } else if (!run_send(work)) {
    hang(work->owner);
  }
  operations_under_way--;
  work->owner->is_busy = false;
}

static int begin(operation work, int type, int peer) {
  communicator *self = work.owner;
  emulator_require(self->state == SUCCESS, "NCCL was called before its last call had ended");
  emulator_require(type <= 1 && peer == 1 - self->rank, "NCCL got a wrong type or rank");
  emulator_require(self->gpu == emulator_current_gpu() && emulator_is_on_gpu(work.array, work.size),
                   "NCCL got an array that is not on its GPU");
  emulator_require(operations_under_way++ == 0, "two of a GPU's communicators ran in no order");
  emulator_record(work.sends ? "nccl_send" : "nccl_receive", work.size);
  self->waiting = work;
  return self->state = IN_PROGRESS;
}

int ncclSend(char *array, size_t count, int type, int peer, communicator *self,
             cudaStream_t stream) {
  if (has_fault("break") && self->sends++) return SYSTEM_ERROR;
  return begin((operation){self, array, count, stream, true}, type, peer);
}

int ncclRecv(char *array, size_t count, int type, int peer, communicator *self,
             cudaStream_t stream) {
  return begin((operation){self, array, count, stream, false}, type, peer);
}

// An operation gets into its stream only after it has been reported as in progress.
int ncclCommGetAsyncError(communicator *self, int *state) {
  emulator_require(!self->is_aborted, "an aborted communicator was used");
  *state = self->state;
  if (!self->waiting.owner) return SUCCESS;
  self->is_busy = true;
  emulator_enqueue(self->waiting.stream, run_kernel, &self->waiting, sizeof self->waiting, true);
  self->waiting.owner = NULL;
  self->state = SUCCESS;
  return SUCCESS;
}

// The communicator stays allocated, so that a later use is found.
int ncclCommAbort(communicator *self) {
  emulator_require(!atomic_exchange(&self->is_aborted, true), "a communicator was aborted twice");
  emulator_record("nccl_abort", self->is_busy);
  pthread_join(self->connector, NULL);
  if (self->waiting.owner) operations_under_way--;
  while (self->is_busy) usleep(1000);
  packet next = {ABORT};
  send(self->socket, &next, offsetof(packet, data), MSG_NOSIGNAL | MSG_DONTWAIT);
  shutdown(self->socket, SHUT_WR);
  while (self->state == SUCCESS && recv(self->socket, &next, sizeof next, 0) > 0) continue;
  close(self->socket);
  emulator_finish_gpu(self->gpu);  // as NCCL's cudaFree does
  return SUCCESS;
}

const char *ncclGetErrorString(int result) {
  return result == INVALID_USAGE ? "invalid usage" : "unhandled system error";
}

const char *ncclGetLastError(const communicator *self) {
  (void)self;
  return "an emulated error";
}
