#include "services/cli/children.h"

#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/signals.h"

static const int watched_signals[] = {SIGINT, SIGTERM, SIGCHLD, SIGTSTP, 0};

// `timeout` signals both the process and its group. So close together, that is one request.
static const double echo_seconds = 0.05;

bool children_open(children *self, double stop_seconds, status *error) {
  *self = (children){.interrupted_at = -echo_seconds,
                     .stop_seconds = stop_seconds ? stop_seconds : INFINITY};
  if (pipe2(self->reports, O_NONBLOCK)) return status_fail_errno(error, "cannot create a pipe");
  signal(SIGCHLD, SIG_DFL);  // if it is inherited as ignored, exit statuses are lost
  self->signals = signals_open(watched_signals, error);
  if (self->signals >= 0) return true;
  close(self->reports[0]);
  close(self->reports[1]);
  return false;
}

void child_signal(const child *self, int number) {
  if (!self->ended) kill(self->pid, number);
}

static void signal_all(const children *self, int number) {
  for (int i = 0; i < self->count; i++) child_signal(&self->members[i], number);
}

static void reap(children *self, int options) {
  for (child *member = self->members; member < self->members + self->count; member++) {
    int news;
    if (member->ended || waitpid(member->pid, &news, options) <= 0) continue;
    member->stopped_at = WIFSTOPPED(news) ? clock_seconds() : INFINITY;
    member->ended = WIFEXITED(news) || WIFSIGNALED(news);
    if (member->ended) member->wait_status = news;
  }
}

// Returns the seconds until the next one is due.
static double kill_long_stopped(children *self) {
  double soonest = INFINITY;
  for (child *member = self->members; member < self->members + self->count; member++) {
    double left = member->stopped_at + self->stop_seconds - clock_seconds();
    if (left > 0) {
      soonest = MINIMUM(soonest, left);
      continue;
    }
    log_warning("%s has been stopped for %g seconds (hang_seconds)", member->name,
                self->stop_seconds);
    child_signal(member, SIGKILL);
    member->stopped_at = INFINITY;
  }
  return soonest;
}

// The children are in process groups of their own, so Ctrl-Z must be passed on.
static void suspend(const children *self) {
  signal_all(self, SIGSTOP);
  raise(SIGSTOP);
  signal_all(self, SIGCONT);
}

static void read_signals(children *self) {
  struct signalfd_siginfo received;
  while (read(self->signals, &received, sizeof received) == sizeof received) {
    if (received.ssi_signo == SIGTSTP) {
      suspend(self);
    } else if (received.ssi_signo != SIGCHLD &&
               clock_seconds() - self->interrupted_at >= echo_seconds) {
      self->interrupts++;
      self->interrupted_at = clock_seconds();
    }
  }
}

static void read_reports(children *self) {
  outcome_report received;
  while (read(self->reports[0], &received, sizeof received) == sizeof received) {
    for (child *member = self->members; member < self->members + self->count; member++) {
      if (member->pid != received.pid) continue;
      member->latest = received;
      member->report_order = ++self->report_count;
    }
  }
}

void children_wait(children *self, double seconds) {
  struct pollfd sources[] = {{self->signals, POLLIN}, {self->reports[0], POLLIN}};
  seconds = fmin(seconds, kill_long_stopped(self));
  poll(sources, ARRAY_LENGTH(sources), (int)(MAXIMUM(MINIMUM(seconds, 60), 0) * 1000) + 1);
  read_signals(self);
  reap(self, WNOHANG | WUNTRACED | WCONTINUED);
  read_reports(self);  // last, so that a child that is seen to have ended has been heard
}

void children_kill(children *self) {
  signal_all(self, SIGKILL);
  reap(self, 0);
}

void children_close(children *self) {
  children_kill(self);
  read_signals(self);
  close(self->signals);
  close(self->reports[0]);
  close(self->reports[1]);
  signals_unblock(watched_signals);
}

// Runs in the child. The parent's other thread, for metrics, takes no lock that is needed here but
// malloc's, which fork resets.
static _Noreturn void become(const children *self, pid_t parent, char *const *words) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  setpgid(0, 0);
  signal(SIGTTOU, SIG_IGN);  // lets a background group write to the terminal under `stty tostop`
  close(self->reports[0]);
  setenv(OUTCOME_VARIABLE, memory_format("%d", self->reports[1]), true);
  char **all = NULL;
  size_t count = 0;
  memory_append(all, count) = "weighpoint";
  for (; *words; words++) memory_append(all, count) = *words;
  memory_append(all, count) = NULL;
  execv("/proc/self/exe", all);
  status error;
  status_set_errno(&error, "cannot run /proc/self/exe");
  outcome_send(OUTCOME_FAILED, &error);
  _exit(EXIT_FAILURE);
}

child *children_start(children *self, const char *name, char *const *words, status *error) {
  pid_t parent = getpid();
  pid_t pid = fork();
  if (pid == 0) become(self, parent, words);
  if (pid < 0) {
    status_set_errno(error, "cannot start %s", name);
    return NULL;
  }
  child *started = self->members;
  while (started < self->members + self->count && strcmp(started->name, name) != 0) started++;
  self->count += started == self->members + self->count;
  *started = (child){.pid = pid, .stopped_at = INFINITY};
  snprintf(started->name, sizeof started->name, "%s", name);
  return started;
}

void child_describe_end(const child *self, status *error) {
  if (WIFSIGNALED(self->wait_status)) {
    int number = WTERMSIG(self->wait_status);
    status_set(error, STATUS_INTERNAL, "%s (process %d) was killed by signal %d (%s)", self->name,
               self->pid, number, strsignal(number));
  } else if (self->latest.result != OUTCOME_DONE) {
    *error = self->latest.detail;
    status_add_context(error, "%s failed", self->name);
  } else {
    status_set(error, STATUS_INTERNAL, "%s (process %d) ended unexpectedly, with exit status %d",
               self->name, self->pid, WEXITSTATUS(self->wait_status));
  }
}
