// Ends the process when a pass hangs, as in a deadlock or on a GPU that has stopped. Nothing else
// can take a thread out of that, and a job heals when a process dies.
#ifndef SERVICES_WORKER_STAGE_WATCHDOG_H
#define SERVICES_WORKER_STAGE_WATCHDOG_H

#include "services/base/status.h"

typedef struct watchdog watchdog;

// A pass hangs once it has taken `seconds`, and several times as long as any before it. So the
// first has no limit, and with 0 none has. NULL on failure.
watchdog *watchdog_start(double seconds, status *error);

// These accept NULL. One thread at a time calls them. An end without a beginning does nothing.
void watchdog_begin_pass(watchdog *self);
void watchdog_end_pass(watchdog *self);
void watchdog_stop(watchdog *self);

#endif
