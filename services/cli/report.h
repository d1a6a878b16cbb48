// What a process that `train` started tells it, in place of printing. `train` then shows the one
// cause of a failure, and not all that followed from it.
#ifndef SERVICES_CLI_REPORT_H
#define SERVICES_CLI_REPORT_H

#include <sys/types.h>

#include "services/cli/command.h"

// Names the descriptor of the pipe, which all children share.
#define REPORT_VARIABLE "WEIGHPOINT_REPORT_FD"

// Both ends are of the same build, so the struct is the format.
typedef struct report {
  pid_t pid;
  outcome result;  // OUTCOME_DONE from a service says that it is ready, and the message where
  status detail;
} report;

// False if `train` did not start this process.
bool report_send(outcome result, const status *detail);

int report_exit_status(outcome result);

// Reports any outcome but OUTCOME_DONE, or else prints it, and returns the exit status.
int report_end(outcome result, const status *detail);

#endif
