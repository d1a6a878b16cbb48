// What this process may use of the machine, within the limits of its cgroups.
#ifndef SERVICES_BASE_MACHINE_H
#define SERVICES_BASE_MACHINE_H

#include <stddef.h>

// In processors; INFINITY if there is none.
double machine_processor_quota(void);

size_t machine_memory_bytes(void);

#endif
