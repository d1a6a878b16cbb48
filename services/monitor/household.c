#include "services/monitor/household.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/local_socket.h"
#include "services/base/memory.h"
#include "services/base/page.h"
#include "services/base/random.h"

#define OPTION "--metrics="
#define PREFIX "@weighpoint-metrics-"
#define REQUEST "GET /metrics HTTP/1.0\r\n\r\n"

// For all children together, so that one that is frozen costs a scrape no more than this.
static const double PATIENCE_SECONDS = 2;

typedef struct member {
  char name[64], option[64];
  int restarts;
} member;

struct household {
  pthread_mutex_t lock;
  member *members;
  size_t count;
};

bool household_is_address(const char *address) { return !strncmp(address, PREFIX, strlen(PREFIX)); }

// Binds or connects.
static int open_socket(const char *address, bool listens) {
  struct sockaddr_un place;
  socklen_t size = local_socket_address(address + 1, &place);
  int opened = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (opened < 0) return -1;
  const struct sockaddr *named = (const struct sockaddr *)&place;
  if (listens ? !bind(opened, named, size) && !listen(opened, SOMAXCONN)
              : !connect(opened, named, size)) {
    return opened;
  }
  close(opened);
  return -1;
}

int household_listen(const char *address, status *error) {
  int listener = open_socket(address, true);
  if (listener < 0) status_set_errno(error, "cannot listen on %s", address);
  return listener;
}

// Once a child has died, anyone can take its socket's name.
static int ask(const member *child) {
  int link = open_socket(child->option + strlen(OPTION), false);
  if (link < 0) return -1;
  if (local_socket_peer_is_this_user(link) &&
      send(link, REQUEST, strlen(REQUEST), MSG_NOSIGNAL) > 0) {
    return link;
  }
  close(link);
  return -1;
}

// For free(), or NULL unless it ends in time.
static char *read_answer(int link, double deadline) {
  memory_text answer;
  FILE *stream = memory_text_open(&answer);
  char piece[16 << 10];
  ssize_t length = 1;
  while (length > 0 && poll(&(struct pollfd){link, POLLIN}, 1,
                            (int)(1000 * MAXIMUM(deadline - clock_seconds(), 0))) > 0) {
    length = read(link, piece, sizeof piece);
    if (length > 0) fwrite(piece, 1, (size_t)length, stream);
  }
  char *text = memory_text_close(&answer);
  if (length == 0) return text;
  free(text);
  return NULL;
}

static void write_member(page *target, const member *child, int link, double deadline) {
  char *answer = link < 0 ? NULL : read_answer(link, deadline);
  const char *body = answer ? strstr(answer, "\r\n\r\n") : NULL;
  const char *const *labels = PAGE_LABELS("process", child->name);
  if (body) page_merge(target, body + strlen("\r\n\r\n"), labels);
  page_add(target, (metric){"process_up", "1 if this process of train answered, and otherwise 0."},
           labels, body != NULL);
  page_add(target, (metric){"process_restarts_total", "Times that train started it again."}, labels,
           child->restarts);
  free(answer);
  if (link >= 0) close(link);
}

static void write_all(page *target, void *context) {
  household *self = context;
  pthread_mutex_lock(&self->lock);
  size_t count = self->count;
  member *members = memory_new(member, count);
  for (size_t i = 0; i < count; i++) members[i] = self->members[i];
  pthread_mutex_unlock(&self->lock);
  int *links = memory_new(int, count);
  for (size_t i = 0; i < count; i++) links[i] = ask(&members[i]);
  double deadline = clock_seconds() + PATIENCE_SECONDS;
  for (size_t i = 0; i < count; i++) write_member(target, &members[i], links[i], deadline);
  free(links);
  free(members);
}

household *household_create(void) {
  household *self = memory_new(household, 1);
  page_add_source(write_all, self);
  return self;
}

void household_destroy(household *self) {
  if (!self) return;
  page_remove_sources(self);
  free(self->members);
  free(self);
}

char *household_admit(household *self, const char *name) {
  if (!self) return NULL;
  pthread_mutex_lock(&self->lock);
  size_t index = 0;
  while (index < self->count && strcmp(self->members[index].name, name) != 0) index++;
  if (index == self->count) memory_append(self->members, self->count) = (member){.restarts = -1};
  member *child = &self->members[index];
  child->restarts++;
  snprintf(child->name, sizeof child->name, "%s", name);
  snprintf(child->option, sizeof child->option, OPTION PREFIX "%" PRIx64, random_identifier());
  pthread_mutex_unlock(&self->lock);
  return child->option;
}
