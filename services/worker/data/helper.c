#include "services/worker/data/helper.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"

#define PACKAGE "weighpoint_prepare"
#define ADVICE                                                                        \
  "Models by name and their tokenizers need Python with " PACKAGE                     \
  ", huggingface_hub, tokenizers and jinja2: install them, or name such a Python in " \
  "$WEIGHPOINT_PYTHON"

struct helper {
  char *python;
  const char *module, *advice;
  pid_t pid;
  FILE *link;  // to its standard input and output; only read through the stream
};

char *helper_find_python(void) {
  const char *given = getenv("WEIGHPOINT_PYTHON");
  if (given && *given) return memory_string(given);
  char *program = realpath("/proc/self/exe", NULL);
  if (program) *strrchr(program, '/') = '\0';
  char *beside = program ? memory_format("%s/python3", program) : NULL;
  free(program);
  if (beside && access(beside, X_OK) == 0) return beside;
  free(beside);
  return memory_string("python3");
}

static bool spawn(helper *self, int link, status *error) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, link, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, link, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  // -P: no module is taken from the working directory, which holds the user's files.
  char *words[] = {self->python, "-P", "-m", (char *)self->module, NULL};
  int failure = posix_spawnp(&self->pid, words[0], &files, &attributes, words, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (!failure) return true;
  self->pid = 0;
  return status_fail(error, STATUS_UNSUPPORTED, "cannot run %s: %s. %s", self->python,
                     strerror(failure), self->advice);
}

static helper *start(const char *module, const char *advice, status *error) {
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)) {
    status_set_errno(error, "cannot start Python");
    return NULL;
  }
  helper *self = memory_new(helper, 1);
  *self = (helper){helper_find_python(), module, advice};
  self->link = fdopen(pair[0], "r");
  if (!self->link) abort();
  bool ok = spawn(self, pair[1], error);
  close(pair[1]);
  if (ok) return self;
  helper_stop(self);
  return NULL;
}

helper *helper_start(status *error) { return start(PACKAGE, ADVICE, error); }

helper *helper_start_task(const char *module, status *error) {
  return start(
      module, "model.task needs Python with PyTorch and weighpoint: see $WEIGHPOINT_PYTHON", error);
}

void helper_stop(helper *self) {
  if (!self) return;
  fclose(self->link);
  if (self->pid) TEMP_FAILURE_RETRY(waitpid(self->pid, NULL, 0));
  free(self->python);
  free(self);
}

static bool report_end(const helper *self, status *error) {
  return status_fail(error, STATUS_UNAVAILABLE, "%s -m %s ended without an answer. %s",
                     self->python, self->module, self->advice);
}

bool helper_send(helper *self, json_t *request, status *error) {
  if (!request) return status_fail(error, STATUS_INVALID, "a name or a text is not UTF-8");
  char *object = json_dumps(request, JSON_COMPACT | JSON_ENSURE_ASCII);
  char *line = memory_format("%s\n", object);
  bool ok = files_write_all(fileno(self->link), line, strlen(line), self->module, error);
  free(line);
  free(object);
  json_decref(request);
  return ok || report_end(self, error);
}

bool helper_read(helper *self, void *bytes, size_t size, status *error) {
  return fread(bytes, 1, size, self->link) == size || report_end(self, error);
}

json_t *helper_receive(helper *self, status *error) {
  char *line = NULL;
  size_t room = 0;
  json_t *answer =
      getline(&line, &room, self->link) > 0 ? json_loads(line, JSON_ALLOW_NUL, NULL) : NULL;
  free(line);
  const char *refusal = json_string_value(json_object_get(answer, "error"));
  if (answer && !refusal) return answer;
  if (refusal) {
    status_set(error, STATUS_INVALID, "%s", refusal);
  } else {
    report_end(self, error);
  }
  json_decref(answer);
  return NULL;
}
