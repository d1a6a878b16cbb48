#include "services/rpc/region.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "services/base/local_socket.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/base/thread.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum { HUGE_PAGE_BYTES = 2 << 20 };

// One byte and one descriptor.
typedef struct offer {
  char byte;
  struct iovec payload;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  struct msghdr message;
} offer;

static struct msghdr *offer_prepare(offer *self) {
  *self = (offer){.payload = {&self->byte, 1}};
  self->message = (struct msghdr){.msg_iov = &self->payload,
                                  .msg_iovlen = 1,
                                  .msg_control = self->control,
                                  .msg_controllen = CMSG_LEN(sizeof(int))};
  return &self->message;
}

// At a multiple of the huge pages' size, which the kernel does not see to for shared memory.
static char *map_aligned(int file, size_t size) {
  size_t room = size + HUGE_PAGE_BYTES;
  char *start = mmap(NULL, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  size_t before = -(uintptr_t)start % HUGE_PAGE_BYTES;
  char *data = mmap(start + before, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
  size_t page = (size_t)getpagesize();
  size_t used = data == MAP_FAILED ? 0 : (size + page - 1) / page * page;
  if (before) munmap(start, before);
  munmap(start + before + used, room - before - used);
  return data == MAP_FAILED ? NULL : data;
}

// Most systems give shared memory no huge pages unless they are asked to collapse it, which Linux
// does from 6.1 on, for ranges that hold a page.
static buffer *map_file(int file, size_t size, bool is_new) {
  char *data = map_aligned(file, size);
  if (!data) return NULL;
  madvise(data, size, MADV_HUGEPAGE);
  size_t whole = size / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
  for (size_t offset = 0; is_new && offset < whole; offset += HUGE_PAGE_BYTES) data[offset] = 0;
  if (is_new && whole) madvise(data, whole, MADV_COLLAPSE);
  return buffer_adopt_mapping(data, size);
}

bool region_create(region *self, size_t size, status *error) {
  *self = (region){.file = memfd_create("weighpoint", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                   .connection = -1};
  size = MAXIMUM(size, 1);
  if (self->file >= 0 && !ftruncate(self->file, (off_t)size) &&
      !fcntl(self->file, F_ADD_SEALS, F_SEAL_SHRINK)) {
    self->memory = map_file(self->file, size, true);
  }
  if (self->memory) return true;
  status_set_errno(error, "cannot make %.2f GB of shared memory", (double)size / 1e9);
  region_destroy(self);
  return false;
}

static void withdraw(region *self) {
  if (self->connection >= 0) {
    shutdown(self->connection, SHUT_RDWR);  // a forked child may hold it too
    close(self->connection);
  }
  self->connection = -1;
  self->id = 0;
}

void region_destroy(region *self) {
  withdraw(self);
  if (self->file >= 0) close(self->file);
  buffer_release(self->memory);
  *self = (region){.file = -1, .connection = -1};
}

static bool send_file(int connection, int file) {
  offer storage;
  struct msghdr *message = offer_prepare(&storage);
  struct cmsghdr *control = (struct cmsghdr *)storage.control;
  *control = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(control), &file, sizeof file);
  return sendmsg(connection, message, MSG_NOSIGNAL) == 1;
}

bool region_share(region *self, const char *socket_name) {
  withdraw(self);
  struct sockaddr_un address;
  socklen_t size = local_socket_address(socket_name, &address);
  struct timeval patience = {.tv_sec = 5};
  int connection = self->connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  bool ok = connection >= 0 &&
            !setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) &&
            !connect(connection, (struct sockaddr *)&address, size) &&
            local_socket_peer_is_this_user(connection) && send_file(connection, self->file) &&
            TEMP_FAILURE_RETRY(recv(connection, &self->id, sizeof self->id, 0)) == sizeof self->id;
  if (!ok) withdraw(self);
  return ok;
}

bool region_is_shared(const region *self) {
  return self->id && poll(&(struct pollfd){.fd = self->connection, .events = POLLIN}, 1, 0) == 0;
}

typedef struct tenant {
  int connection;
  uint64_t id;
  buffer *memory;  // NULL until its offer has come
} tenant;

struct region_registry {
  char socket_name[32];
  int listener, stop, events;
  pthread_t thread;
  pthread_mutex_t lock;
  tenant *tenants;
  size_t count;
};

enum { DESCRIPTOR_WAIT_MICROSECONDS = 10000 };

static bool watch(const region_registry *self, int descriptor) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = descriptor};
  return !epoll_ctl(self->events, EPOLL_CTL_ADD, descriptor, &event);
}

static void admit(region_registry *self) {
  int connection = accept4(self->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (connection < 0) {
    // Without a descriptor for it the caller stays in the queue, and would wake this thread at
    // once.
    if (errno == EMFILE || errno == ENFILE) usleep(DESCRIPTOR_WAIT_MICROSECONDS);
    return;
  }
  if (local_socket_peer_is_this_user(connection) && watch(self, connection)) {
    memory_append(self->tenants, self->count) = (tenant){connection, random_identifier()};
  } else {
    close(connection);
  }
}

// The seal keeps a client from shrinking the file, which would kill the server with SIGBUS.
static buffer *receive_memory(int connection) {
  offer storage;
  struct msghdr *message = offer_prepare(&storage);
  if (recvmsg(connection, message, MSG_CMSG_CLOEXEC) < 0) return NULL;
  const struct cmsghdr *control = CMSG_FIRSTHDR(message);
  if (!control || control->cmsg_type != SCM_RIGHTS) return NULL;
  int file;
  memcpy(&file, CMSG_DATA(control), sizeof file);
  int seals = fcntl(file, F_GET_SEALS);
  struct stat info;
  bool sound = seals >= 0 && (seals & F_SEAL_SHRINK) && !fstat(file, &info);
  buffer *memory = sound ? map_file(file, (size_t)info.st_size, false) : NULL;
  close(file);
  return memory;
}

static void evict(region_registry *self, tenant *leaving) {
  epoll_ctl(self->events, EPOLL_CTL_DEL, leaving->connection, NULL);
  close(leaving->connection);
  buffer_release(leaving->memory);
  *leaving = self->tenants[--self->count];
}

// A connection's first event is its offer, and any other ends it.
static void attend(region_registry *self, int connection) {
  tenant *known = self->tenants;
  while (known->connection != connection) known++;
  if (!known->memory) {
    known->memory = receive_memory(connection);
    if (known->memory && send(connection, &known->id, sizeof known->id, MSG_NOSIGNAL) > 0) return;
  }
  evict(self, known);
}

static void *take_offers(void *context) {
  region_registry *self = context;
  for (;;) {
    struct epoll_event event;
    if (epoll_wait(self->events, &event, 1, -1) != 1) continue;
    if (event.data.fd == self->stop) return NULL;
    pthread_mutex_lock(&self->lock);
    if (event.data.fd == self->listener) {
      admit(self);
    } else {
      attend(self, event.data.fd);
    }
    pthread_mutex_unlock(&self->lock);
  }
}

static void destroy_registry(region_registry *self) {
  while (self->count) evict(self, self->tenants);
  int descriptors[] = {self->listener, self->stop, self->events};
  for (size_t i = 0; i < ARRAY_LENGTH(descriptors); i++) {
    if (descriptors[i] >= 0) close(descriptors[i]);
  }
  free(self->tenants);
  free(self);
}

region_registry *region_registry_start(status *error) {
  region_registry *self = memory_new(region_registry, 1);
  snprintf(self->socket_name, sizeof self->socket_name, "weighpoint-%" PRIx64, random_identifier());
  struct sockaddr_un address;
  socklen_t size = local_socket_address(self->socket_name, &address);
  self->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  self->stop = eventfd(0, EFD_CLOEXEC);
  self->events = epoll_create1(EPOLL_CLOEXEC);
  if (self->listener < 0 || bind(self->listener, (struct sockaddr *)&address, size) ||
      listen(self->listener, SOMAXCONN) || !watch(self, self->listener) ||
      !watch(self, self->stop)) {
    status_set_errno(error, "cannot open the socket for shared memory");
  } else if (thread_start(&self->thread, take_offers, self, error)) {
    return self;
  }
  destroy_registry(self);
  return NULL;
}

void region_registry_stop(region_registry *self) {
  if (!self) return;
  eventfd_write(self->stop, 1);
  pthread_join(self->thread, NULL);
  destroy_registry(self);
}

const char *region_registry_socket(const region_registry *self) { return self->socket_name; }

buffer *region_registry_find(region_registry *self, uint64_t id) {
  buffer *found = NULL;
  pthread_mutex_lock(&self->lock);
  for (size_t i = 0; i < self->count && !found; i++) {
    const tenant *known = &self->tenants[i];
    if (known->id == id && known->memory) found = buffer_retain(known->memory);
  }
  pthread_mutex_unlock(&self->lock);
  return found;
}
