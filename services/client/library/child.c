#include "services/client/library/child.h"

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/client/library/process.h"

#define PROGRAM "weighpoint"
#define GREETING "listening on "

struct child {
  _Atomic pid_t pid;  // 0 once it has been waited for
  int link;           // to its standard input and output
  int log;            // a file in memory: its standard error
  char greeting[128];
};

// Beside the library in a package, in an installation, or in Bazel's output tree.
static char *find_program(void) {
  static const char *const places[] = {".", "../bin", "../cli"};
  Dl_info library;
  char *path = dladdr(places, &library) ? realpath(library.dli_fname, NULL) : NULL;
  char *found = NULL;
  if (path) *strrchr(path, '/') = '\0';
  for (size_t i = 0; path && !found && i < ARRAY_LENGTH(places); i++) {
    found = memory_format("%s/%s/" PROGRAM, path, places[i]);
    if (access(found, X_OK) == 0) break;
    free(found);
    found = NULL;
  }
  free(path);
  return found ? found : memory_string(PROGRAM);
}

// A process group of its own keeps it from the terminal's Ctrl-C.
static bool spawn(child *self, char *const *words, int link, status *error) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, link, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, link, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, self->log, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid;
  int failure = posix_spawnp(&pid, words[0], &files, &attributes, words, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (!failure) self->pid = pid;
  errno = failure;
  return !failure || status_fail_errno(error, "cannot run the program %s", words[0]);
}

static bool launch(child *self, const char *folder, const wp_connect_options *options,
                   status *error) {
  int pair[2];
  if (!process_open_pair(pair, error)) return false;
  self->link = pair[0];
  self->log = memfd_create(PROGRAM "-log", MFD_CLOEXEC);
  char threads[16];
  snprintf(threads, sizeof threads, "%u", options->threads);
  char *memory = options->memory ? (char *)options->memory : "0";
  char *words[] = {find_program(),
                   "serve",
                   "--data",
                   (char *)folder,
                   "--listen",
                   "127.0.0.1:0",
                   "--memory",
                   memory,
                   "--threads",
                   threads,
                   "--until-stdin-closes",
                   "--private",
                   "--log=text",
                   NULL};
  bool ok = self->log >= 0 ? spawn(self, words, pair[1], error)
                           : status_fail_errno(error, "cannot make a file in memory");
  free(words[0]);
  close(pair[1]);
  return ok;
}

// Reads its output up to the end of a line. *length is 0 if it has ended instead.
static bool read_line(const child *self, char *line, size_t room, size_t *length, visit *now) {
  for (*length = 0; *length + 1 < room;) {
    struct pollfd source = {self->link, POLLIN};
    if (poll(&source, 1, (int)(1000 * VISIT_POLL_SECONDS)) <= 0) {
      if (!visit_go_on(now)) return false;
    } else if (recv(self->link, line + *length, 1, MSG_DONTWAIT) <= 0) {
      *length = 0;
      break;
    } else if (line[(*length)++] == '\n') {
      break;
    }
  }
  line[*length ? *length - 1 : 0] = '\0';
  return true;
}

static bool report_last_words(const child *self, int exit_status, status *error) {
  char text[STATUS_MESSAGE_BYTES] = "";
  off_t size = lseek(self->log, 0, SEEK_END);
  ssize_t length =
      pread(self->log, text, sizeof text - 1, MAXIMUM(size + 1 - (off_t)sizeof text, 0));
  if (length > 0) text[length - 1] = '\0';
  const char *line = strrchr(text, '\n');
  return status_fail(error, exit_status == 2 ? STATUS_INVALID : STATUS_UNAVAILABLE, "%s",
                     line ? line + 1 : text);
}

// For one that has closed its output. Where the host ignores SIGCHLD there is no status to be had.
static bool reap(child *self, status *error) {
  pid_t pid = atomic_exchange(&self->pid, 0);
  int ending = 0;
  if (pid) TEMP_FAILURE_RETRY(waitpid(pid, &ending, 0));
  if (WIFSIGNALED(ending)) {
    return status_fail(error, STATUS_UNAVAILABLE, "the private service was ended by signal %d",
                       WTERMSIG(ending));
  }
  return ending == 0 || report_last_words(self, WEXITSTATUS(ending), error);
}

static bool await_greeting(child *self, visit *now) {
  size_t length;
  if (!read_line(self, self->greeting, sizeof self->greeting, &length, now)) {
    // It has taken no step yet, and a store is safe against a kill.
    kill(self->pid, SIGKILL);
    reap(self, &(status){0});
    return false;
  }
  if (!strncmp(self->greeting, GREETING, strlen(GREETING))) return true;
  shutdown(self->link, SHUT_WR);
  return reap(self, &now->error) && report_last_words(self, 1, &now->error);
}

child *child_start(const char *folder, const wp_connect_options *options, visit *now) {
  child *self = memory_new(child, 1);
  self->link = self->log = -1;
  if (launch(self, folder, options, &now->error) && await_greeting(self, now)) return self;
  status_add_context(&now->error, "cannot start a service on %s", folder);
  child_destroy(self);
  return NULL;
}

const char *child_address(const child *self) { return self->greeting + strlen(GREETING); }

bool child_stop(child *self, visit *now) {
  shutdown(self->link, SHUT_WR);
  char line[128];
  for (size_t length = 1; length;) {
    if (!read_line(self, line, sizeof line, &length, now)) return false;
  }
  return reap(self, &now->error);
}

void child_destroy(child *self) {
  if (!self) return;
  if (self->link >= 0) process_close(self->link);
  if (self->log >= 0) close(self->log);
  free(self);
}
