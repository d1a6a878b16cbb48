// Makes JSON of what others write to standard error: gRPC, Python, and a process as it crashes.
//
// Standard error becomes a pipe to a small process, which outlasts a crash or an exec of this one.
// Processes that this one starts share it.
#ifndef SERVICES_CLI_LOG_RELAY_H
#define SERVICES_CLI_LOG_RELAY_H

#include "services/base/status.h"

// Takes `--log FORMAT` out of the words, which end with NULL, and starts the relay if that or the
// environment asks for JSON. Call it before starting threads.
bool log_relay_start(char **words, status *error);

// Gives the relay, if there is one, time to pass on all that was written. A container ends with its
// first process.
void log_relay_flush(void);

#endif
