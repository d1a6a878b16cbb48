// Copies of this program, running other subcommands. They die with this process, however it ends,
// and a terminal's Ctrl-C reaches only this one.
#ifndef SERVICES_CLI_CHILDREN_H
#define SERVICES_CLI_CHILDREN_H

#include "services/cli/outcome.h"
#include "services/worker/job/job.h"

typedef struct child {
  char name[48];  // "stage 1"
  pid_t pid;
  bool ended;
  int wait_status;
  double stopped_at;  // by a signal; INFINITY while it runs
  int report_order;   // from 1 among all children's reports; 0 if it has sent none
  outcome_report latest;
} child;

typedef struct children {
  child members[JOB_MAX_RANKS + 1];
  int count;
  int interrupts;  // SIGINTs and SIGTERMs to this process

  int signals, reports[2];
  int report_count;
  double interrupted_at, stop_seconds;
} children;

// From here until children_close, signals are counted and no longer end this process.
// A child that is stopped for `stop_seconds` is killed, unless that is 0.
bool children_open(children *self, double stop_seconds, status *error);

// Kills those that still run, and waits for them.
void children_kill(children *self);
void children_close(children *self);  // does that too

// `words` follow the program's name, and end with NULL. Returns NULL on failure. It takes the place
// of a child of that name, which must have ended.
child *children_start(children *self, const char *name, char *const *words, status *error);

// Waits until something happens, for `seconds` at most, and brings the fields above up to date.
void children_wait(children *self, double seconds);

// Does nothing once the child has ended.
void child_signal(const child *self, int number);

// "stage 1 (process 4242) was killed by signal 9 (Killed)", or the child's own words.
void child_describe_end(const child *self, status *error);

#endif
