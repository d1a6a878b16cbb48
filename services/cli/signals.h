// Signals as something to read.
#ifndef SERVICES_CLI_SIGNALS_H
#define SERVICES_CLI_SIGNALS_H

#include "services/base/status.h"

// Blocks the signals, a list that ends with 0, and returns a signalfd for them, or -1. Threads and
// processes that start later have them blocked too.
int signals_open(const int *numbers, status *error);

// Lets them through again to the calling thread.
void signals_unblock(const int *numbers);

#endif
