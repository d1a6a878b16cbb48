// Named moments at which the fault tests kill a process. The program has no code that does so: a
// point calls a function that exists only in a library that those tests preload.
#ifndef SERVICES_BASE_FAULT_H
#define SERVICES_BASE_FAULT_H

void weighpoint_fault(const char *name) __attribute__((weak, visibility("default")));

static inline void fault_point(const char *name) {
  if (weighpoint_fault) weighpoint_fault(name);
}

#endif
