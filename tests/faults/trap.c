// Preloaded into the program. A fault point kills its process if it can remove the file of its name
// from the folder $WEIGHPOINT_TRAPS, so a trap springs once, whichever process comes first.
// The file NAME.stall stops the process there instead, NAME.hang stops the thread, NAME.always
// kills every time, and NAME.slow delays every time.
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/fault.h"

enum { DELAY_MICROSECONDS = 100000 };

static bool take_trap(const char *name, const char *ending, bool stays) {
  const char *folder = getenv("WEIGHPOINT_TRAPS");
  char path[PATH_MAX];
  return folder && snprintf(path, sizeof path, "%s/%s%s", folder, name, ending) > 0 &&
         (stays ? access(path, F_OK) : unlink(path)) == 0;
}

static _Noreturn void hang(void) {
  for (;;) pause();
}

void weighpoint_fault(const char *name) {
  if (take_trap(name, "", false) || take_trap(name, ".always", true)) raise(SIGKILL);
  if (take_trap(name, ".stall", false)) raise(SIGSTOP);
  if (take_trap(name, ".hang", false)) hang();
  if (take_trap(name, ".slow", true)) usleep(DELAY_MICROSECONDS);
}
