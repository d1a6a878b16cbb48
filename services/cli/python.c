#include "services/cli/python.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/worker/data/helper.h"

// No module is taken from the working directory, which holds the user's files.
#define SAFE_PATH "-P"
#define ADVICE                                                                          \
  "model.task needs Python with weighpoint, numpy, torch and safetensors: pip install " \
  "numpy torch safetensors, or name such a Python in $WEIGHPOINT_PYTHON"

bool python_check(status *error) {
  char *script =
      "import importlib.util, sys\n"
      "names = 'weighpoint', 'numpy', 'torch', 'safetensors'\n"
      "sys.exit(not all(map(importlib.util.find_spec, names)))";
  char *words[] = {helper_find_python(), SAFE_PATH, "-c", script, NULL};
  pid_t pid;
  int ending = 0;
  signal(SIGCHLD, SIG_DFL);  // if it is inherited as ignored, the exit status is lost
  bool ok = !posix_spawnp(&pid, words[0], NULL, NULL, words, environ) &&
            waitpid(pid, &ending, 0) == pid && ending == 0;
  if (!ok) status_set(error, STATUS_UNSUPPORTED, "%s will not do. " ADVICE, words[0]);
  free(words[0]);
  return ok;
}

void python_become_worker(char *const *words, status *error) {
  // glibc would return large tensors to the system, and fault them in again for each micro-batch.
  setenv("MALLOC_MMAP_MAX_", "0", false);
  setenv("MALLOC_TRIM_THRESHOLD_", "4294967296", false);
  char *start[] = {helper_find_python(), SAFE_PATH, "-m", "weighpoint.torch.pipeline"};
  char **all = NULL;
  size_t count = 0;
  for (size_t i = 0; i < ARRAY_LENGTH(start); i++) memory_append(all, count) = start[i];
  for (; *words; words++) memory_append(all, count) = *words;
  memory_append(all, count) = NULL;
  execvp(start[0], all);
  status_set_errno(error, ADVICE "; cannot run %s", start[0]);
  free((void *)all);
  free(start[0]);
}
