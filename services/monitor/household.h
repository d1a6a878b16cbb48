// Puts the metrics of a process's children on its own page, with the label `process`. Each child
// serves them on an abstract Unix socket, which takes no port and leaves no file.
#ifndef SERVICES_MONITOR_HOUSEHOLD_H
#define SERVICES_MONITOR_HOUSEHOLD_H

#include "services/base/status.h"

typedef struct household household;

household *household_create(void);
void household_destroy(household *self);  // accepts NULL

// The option for a child that is about to start, valid until the next call. A name that comes again
// counts as a restart. NULL if `self` is.
char *household_admit(household *self, const char *name);

// For the child: whether this is the value of that option, and a listening socket for it or -1.
bool household_is_address(const char *address);
int household_listen(const char *address, status *error);

#endif
