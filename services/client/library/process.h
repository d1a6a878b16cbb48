// What the library does about fork(). gRPC's threads do not exist in the child, whose copies of
// descriptors and shared memory must not affect the parent.
#ifndef SERVICES_CLIENT_LIBRARY_PROCESS_H
#define SERVICES_CLIENT_LIBRARY_PROCESS_H

#include <stdint.h>

#include "services/base/status.h"

// Fails in a process that was forked after the first call to it.
bool process_check(status *error);
bool process_is_forked(void);

uint64_t process_fork_count(void);

// A pair of sockets whose first no forked child keeps open. process_close closes that one.
bool process_open_pair(int pair[2], status *error);
void process_close(int descriptor);

#endif
