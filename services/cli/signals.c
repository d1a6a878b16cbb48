#include "services/cli/signals.h"

#include <signal.h>
#include <sys/signalfd.h>

static sigset_t set_of(const int *numbers) {
  sigset_t set;
  sigemptyset(&set);
  for (; *numbers; numbers++) sigaddset(&set, *numbers);
  return set;
}

int signals_open(const int *numbers, status *error) {
  sigset_t set = set_of(numbers);
  pthread_sigmask(SIG_BLOCK, &set, NULL);
  int descriptor = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
  if (descriptor < 0) status_set_errno(error, "cannot wait for signals");
  return descriptor;
}

void signals_unblock(const int *numbers) {
  sigset_t set = set_of(numbers);
  pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}
