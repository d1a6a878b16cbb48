// What a process that `train` started tells it, in place of printing. `train` then shows the one
// cause of a failure, and not all that followed from it.
#ifndef SERVICES_CLI_OUTCOME_H
#define SERVICES_CLI_OUTCOME_H

#include <sys/types.h>

#include "services/cli/command.h"

// Names the descriptor of the pipe, which all children share.
#define OUTCOME_VARIABLE "WEIGHPOINT_REPORT_FD"

// Both ends are of the same build, so the struct is the format.
typedef struct outcome_report {
  pid_t pid;
  outcome result;  // OUTCOME_DONE from a service says that it is ready, and the message where
  status detail;
} outcome_report;

// False if `train` did not start this process.
bool outcome_send(outcome result, const status *detail);

int outcome_exit_status(outcome result);

// Gives OUTCOME_STOPPED an exit status of its own, in place of a failure's.
void outcome_set_stop_status(int exit_status);

// Reports any outcome but OUTCOME_DONE, or else prints it, and returns the exit status.
int outcome_end(outcome result, const status *detail);

#endif
